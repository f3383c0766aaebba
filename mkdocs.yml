site_name: ol_jax
use_directory_urls: false # So that the site opens from a folder, with no server.
theme:
  name: material
  font: false
  features: [content.code.copy]

nav:
  - Overview: index.md
  - Tutorials:
      - tutorial.md
      - study.md
      - service.md
  - How to:
      - data.md
      - training.md
      - prediction.md
      - guarantees.md
      - python.md
      - hard-data.md
      - live.md
      - serve.md
      - streams.md
      - flowchart.md
      - export.md
      - own.md
      - new-method.md
      - research.md
  - Reference:
      - api.md
      - methods.md
      - published.md
      - datasets.md
      - glossary.md
      - changelog.md
  - results.md
  - Development:
      - contributing.md
      - design.md
not_in_nav: |
  /licence.md
  /ol_jax/
exclude_docs: |
  hooks.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight: {line_anchors: line}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false}
