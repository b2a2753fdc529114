site_name: refflow
site_description: The executable definition of OneFlow's ops, gradients and SBP distribution
strict: true
use_directory_urls: false  # so that the pages also open from a folder
hooks: [tools/site_hook.py]

theme:
  name: material
  font: false  # the default fonts come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra:
  generator: false

plugins:
  - search:
      separator: '[\s\-,:=\[\]()"`/.]+'  # so that `mean` finds `flow.mean(x)`
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Getting started:
      - start/backend.md
      - start/goldens.md
      - start/programs.md
  - Tutorial:
      - Overview: tutorial/README.md
      - tutorial/1-sbp.md
      - tutorial/2-signatures.md
      - tutorial/3-boxing.md
      - tutorial/4-parallelism.md
      - tutorial/5-gradients.md
      - tutorial/6-faults.md
  - How-to guides:
      - guides/checking.md
      - guides/reading-a-report.md
      - guides/making-goldens.md
      - guides/projects.md
      - guides/ranks.md
      - guides/graphs.md
      - guides/complex-numbers.md
      - guides/checkpoints.md
      - guides/embeddings.md
      - guides/explain.md
      - guides/debug.md
      - guides/finding-faults.md
      - guides/cpu.md
      - guides/cuda.md
      - guides/adding-an-op.md
  - Concepts:
      - concepts/goldens.md
      - concepts/tiers.md
      - concepts/bounds.md
      - concepts/cache.md
      - concepts/confirmation.md
      - concepts/faulty-backends.md
      - concepts/distribution.md
      - concepts/training.md
      - concepts/architecture.md
  - Reference:
      - reference/ops.md
      - reference/op-conventions.md
      - reference/oneflow-names.md
      - reference/transformer-ops.md
      - reference/frameworks.md
      - reference/adapters.md
      - reference/profiles.md
      - reference/protocol.md
      - reference/golden-format.md
      - reference/eager.md
      - reference/modules.md
      - reference/eager-compatibility.md
      - reference/lazy.md
      - reference/lazy-files.md
      - reference/lazy-compatibility.md
      - reference/oneflow-faults.md
      - reference/framework-faults.md
      - reference/faults/pytorch.md
      - reference/faults/tensorflow.md
      - reference/faults/jax.md
      - reference/faults/onnxruntime.md
      - reference/limits.md
      - reference/speed.md
      - glossary.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
