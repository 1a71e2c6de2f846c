# `make docs` builds the manual into build/site. Any warning fails it.
site_name: qcnn_photonic
docs_dir: ../docs
site_dir: ../build/site
use_directory_urls: false  # so that the built pages open from disk
strict: true
theme:
  name: readthedocs
  highlightjs: false  # It would come from a third party's server.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
hooks: [public_names.py, notebooks.py]
extra_css: [manual.css]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_source: false
            show_bases: false
            inherited_members: true
nav:
  - index.md
  - Notebooks:
      - tour.ipynb
      - own-idea.ipynb
      - interference.ipynb
  - Guides:
      - own-data.md
      - tables.md
      - paper-on-a-chip.md
      - free-account.md
      - lab.md
      - fine-tuning.md
      - studies.md
      - torch.md
      - circuits.md
      - merlin.md
  - Measurements:
      - results.md
      - speed.md
  - Reference:
      - glossary.md
      - commands.md
      - networks.md
      - data.md
      - training.md
      - hardware.md
      - lowerings.md
      - cloud.md
      - export.md
      - simulator.md
      - formats.md
      - limits.md
      - api.md
      - code.md
