"""Build the committed notebooks, the manual and the API reference into build/site/. Any warning is an error.

python scripts/build_site.py
"""

import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import build_main

ROOT = Path(__file__).parents[1]
SOURCE, SITE = ROOT / "build" / "site-source", ROOT / "build" / "site"
MANUAL = "syllabus your-data tables atlas shapes anatomy parameters data results formats papers code api"
CONFIGURATION = {
    "project": "lucid",
    "extensions": ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"],
    "html_theme": "sphinx_book_theme",
    "html_title": "lucid",
    "html_show_copyright": False,
    "html_theme_options": {"footer_content_items": [], "navbar_persistent": []},
    "html_static_path": ["_static"],
    "html_css_files": ["lucid.css"],
    "nb_execution_mode": "off",
    "myst_enable_extensions": ["dollarmath"],
    "myst_heading_anchors": 3,
    "default_role": "code",
    "autodoc_member_order": "bysource",
    "autodoc_typehints": "none",
    "napoleon_use_ivar": True,
}
# Room for code lines of 120 characters, which wrap on a narrow screen.
STYLE = """
.bd-page-width { max-width: 104rem; }
.bd-main .bd-content .bd-article-container { max-width: 72rem; }
div.highlight pre { font-size: 0.78rem; white-space: pre-wrap; }
div.cell_output table.dataframe :is(th, td) { padding: 0.2rem 0.6rem; text-align: right; }
"""

for folder in (SOURCE, SITE):
    shutil.rmtree(folder, ignore_errors=True)
shutil.copytree(ROOT / "docs", SOURCE / "docs")
shutil.copytree(ROOT / "notebooks", SOURCE / "notebooks", ignore=shutil.ignore_patterns("*.py", "*.R", ".*", "outputs"))
parts = {
    "The course": sorted(f"notebooks/{path.stem}" for path in (SOURCE / "notebooks").glob("*.ipynb")),
    "Manual": [f"docs/{name}" for name in MANUAL.split()],
}
MENU = "\n```{{toctree}}\n:hidden:\n:caption: {}\n\n{}\n```\n"
menus = "".join(MENU.format(title, "\n".join(names)) for title, names in parts.items())
(SOURCE / "index.md").write_text((ROOT / "README.md").read_text(encoding="utf-8") + menus, encoding="utf-8")
(SOURCE / "conf.py").write_text("".join(f"{name} = {value!r}\n" for name, value in CONFIGURATION.items()))
(SOURCE / "_static").mkdir()
(SOURCE / "_static" / "lucid.css").write_text(STYLE)
status = build_main(["-W", "--keep-going", "-q", "-b", "html", str(SOURCE), str(SITE)])
print("The site has errors." if status else f"Open {SITE.relative_to(ROOT) / 'index.html'}")
sys.exit(status)
