import pytest
import torch

import tileweave


@pytest.fixture
def target_for(target):
    """The full target on which to run code for an architecture's family. Skips the test if the card is of another."""

    def target_for(arch):
        if target == "cuda":
            major, minor = torch.cuda.get_device_capability()
            if major < 10 or (major == 12) != arch.startswith("sm_12"):
                pytest.skip(f"needs {arch}")
            arch = f"sm_{major}{minor}"
        return f"{target} -arch={arch}"

    return target_for


@pytest.fixture
def check(target_for, device):
    """Checks that a program assembles without spills, and is right under several schedules or on the GPU."""

    def check(program, inputs, expected, arch="sm_100"):
        assert " 0 bytes spill stores" in tileweave.compile(program, -1, target=f"cuda -arch={arch}")._compiler_log
        full_target = target_for(arch)
        if full_target.endswith("sm_103") and inputs[0].dtype == torch.int8:
            pytest.skip("sm_103 has no int8 tcgen05")
        kernel = tileweave.compile(program, -1, target=full_target)
        for seed in range(3):
            with tileweave.simulation(seed=seed):
                result = kernel(*(tensor.to(device) for tensor in inputs))
            torch.testing.assert_close(result.cpu().double(), expected.double(), rtol=0, atol=0)

    return check
