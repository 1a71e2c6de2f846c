"""A MkDocs hook that makes a page of each notebook, with its stored outputs. Its links are checked like any page's."""

import html
import json

from mkdocs.structure.files import File


class NotebookFile(File):
    def is_documentation_page(self) -> bool:
        return True


def on_files(files, config):
    for file in [file for file in files if file.src_uri.endswith(".ipynb")]:
        files.remove(file)
        files.append(NotebookFile(file.src_uri, config.docs_dir, config.site_dir, config.use_directory_urls))


def on_page_read_source(page, **_):
    if isinstance(page.file, NotebookFile):
        return "\n\n".join(part for cell in json.loads(page.file.content_string)["cells"] for part in _parts(cell))
    return None


def _parts(cell):
    source = "".join(cell["source"])
    yield source if cell["cell_type"] == "markdown" else f"```python\n{source}\n```"
    for output in cell.get("outputs", ()):
        forms = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
        if "image/png" in forms:
            shown = f'<img alt="The figure that this cell draws" src="data:image/png;base64,{forms["image/png"]}">'
        elif "image/svg+xml" in forms:
            shown = forms["image/svg+xml"][forms["image/svg+xml"].index("<svg") :]
        else:
            text = forms.get("text/plain") or "".join(output["text"])
            shown = forms.get("text/html") or f"<pre>{html.escape(text)}</pre>"
        yield f'<div class="output">{shown}</div>'
