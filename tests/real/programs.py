"""Where the real programs are, in the lab as outside it. `tsp` and `logrotate` are on a container's PATH."""

from lab.common import REPOSITORY

REAL = (REPOSITORY / ".cache/real").resolve()
PYTHON = f"{REAL}/venv/bin/python"  # with PyTorch, Lightning, Transformers, accelerate, rich, Celery and Optuna
MPIRUN = f"{REAL}/openmpi/bin/mpirun"
CONDA = f"{REAL}/conda/bin/conda"

# The first lines of a script that holds simulated GPU memory: gpu.allocate(index, mib).
IMPORT_GPU = "import sys\nsys.path.append('/lab/workloads')\nimport gpu\n"
