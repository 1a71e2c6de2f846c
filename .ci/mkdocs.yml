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
hooks: [public_names.py]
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
  - tutorial.md
  - Guides:
      - data.md
      - models.md
      - training.md
      - tiles.md
      - registers.md
      - studies.md
      - hardware.md
      - cloud.md
      - lab.md
      - export.md
      - merlin.md
  - Background:
      - how-it-works.md
      - lowerings.md
      - results.md
      - speed.md
  - Reference:
      - commands.md
      - api.md
      - glossary.md
      - formats.md
      - limits.md
      - code.md
