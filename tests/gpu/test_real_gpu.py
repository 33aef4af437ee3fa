from pathlib import Path

from tests.lab.conftest import ansible, node  # noqa: F401
from tests.lab.gpu_cases import GpuCases


class TestRealGpu(GpuCases):
    real_gpu = True
    training_script = Path(__file__).with_name("regression.py")
