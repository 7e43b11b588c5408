# Build with `uv run --group docs mkdocs build --strict`, or look at it with `... mkdocs serve`.
site_name: Epistemic Bellman Operators
site_description: PPO with uncertainty-aware critics in JAX, and the theory behind it
use_directory_urls: false  # So that the built site also opens from a folder.

theme:
  name: readthedocs
  highlightjs: false  # Pygments colours the code, so that the pages load no script from elsewhere.
  navigation_depth: 2

# Makes the front page of README.md, the API reference, and the menu.
hooks: [tools/docs/site_hooks.py]
watch: [README.md, examples, experiments, packages]
not_in_nav: /source/

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/ecppo/src, packages/ebo-theory/src, packages/ebo-tabular/src]
          options:
            docstring_style: google
            extensions: ["tools/docs/site_hooks.py:ExamplesAsCode"]
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_if_no_docstring: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - pymdownx.escapeall
  - tables
  - toc:
      permalink: true
      # GitHub's anchors, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
