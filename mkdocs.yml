site_name: tta-streams
theme:
  name: readthedocs
use_directory_urls: false  # so that site/ opens without a server
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docs/generate.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false  # read the source, and import nothing
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/first-experiment.md
      - tutorials/own-loop.md
      - tutorials/new-method.md
      - tutorials/serving.md
  - How-to guides:
      - how-to/build.md
      - how-to/share.md
      - how-to/own-data.md
      - how-to/own-model.md
      - how-to/own-method.md
      - how-to/run.md
      - how-to/gpu.md
      - how-to/sweep.md
      - how-to/report.md
      - how-to/reproduce.md
      - how-to/deploy.md
      - how-to/other-codebases.md
  - Reference:
      - reference/commands.md
      - reference/streams.md
      - reference/adapters.md
      - reference/methods.md
      - reference/options.md
      - reference/settings.md
      - reference/datasets.md
      - reference/metrics.md
      - reference/formats.md
      - reference/glossary.md
  - Explanation:
      - explanation/protocol.md
      - explanation/paper.md
      - explanation/results.md
      - explanation/leaderboard.md
      - explanation/trio.md
      - explanation/pan.md
      - explanation/steady.md
      - explanation/monitor.md
      - explanation/fidelity.md
      - explanation/speed.md
      - explanation/architecture.md
