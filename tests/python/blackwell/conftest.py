import pytest
import torch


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
