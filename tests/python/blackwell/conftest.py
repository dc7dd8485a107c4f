import pytest
import torch

import tileweave


@pytest.fixture
def check(target, device):
    """Checks that a program assembles without spills, and is right under several schedules or on the GPU."""

    def check(program, inputs, expected, arch="sm_100"):
        assert " 0 bytes spill stores" in tileweave.compile(program, -1, target=f"cuda -arch={arch}")._compiler_log
        if target == "cuda":
            major, minor = torch.cuda.get_device_capability()
            if major < 10 or (major == 12) != (arch == "sm_120") or (minor == 3 and inputs[0].dtype == torch.int8):
                pytest.skip(f"needs {arch}")
            arch = f"sm_{major}{minor}"
        kernel = tileweave.compile(program, -1, target=f"{target} -arch={arch}")
        for seed in range(3):
            with tileweave.simulation(seed=seed):
                result = kernel(*(tensor.to(device) for tensor in inputs))
            torch.testing.assert_close(result.cpu().double(), expected.double(), rtol=0, atol=0)

    return check
