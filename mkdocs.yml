site_name: dungeon-batch
site_dir: build/site
use_directory_urls: false  # so that the site opens from the file system too
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false  # it would come from a CDN; Pygments does the work at build time
extra_css: [assets/site.css]
markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - tutorial.md
  - How to:
      - how-to/own-files.md
      - how-to/training-set.md
      - how-to/generator.md
      - how-to/frames.md
      - how-to/nightly.md
      - how-to/cluster.md
      - how-to/stores.md
  - Reference:
      - Commands: reference/commands.md
      - Python API: reference/python.md
      - reference/configs.md
      - reference/results.md
      - reference/inputs.md
      - reference/formats.md
      - reference/grids.md
      - reference/columns.md
      - reference/recipes.md
      - reference/stored-format.md
      - reference/random-stream.md
  - Explanation:
      - explanation/job.md
      - explanation/verify.md
      - explanation/performance.md
