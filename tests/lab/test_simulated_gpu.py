from lab.common import REPOSITORY
from tests.lab.gpu_cases import GpuCases


class TestSimulatedGpu(GpuCases):
    real_gpu = False
    training_script = REPOSITORY / "lab/workloads/train.py"
