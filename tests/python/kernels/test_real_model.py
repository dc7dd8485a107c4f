"""The decode step with a trained model's weights, which are downloaded from Hugging Face."""

import pytest
import torch

transformers = pytest.importorskip("transformers")

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_short_run_matches_the_logits_of_transformers(examples, device):
    try:
        pretrained = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).to(device)
        text = transformers.AutoTokenizer.from_pretrained(NAME)("The capital of France is").input_ids
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    tokens = torch.tensor(text, device=device)
    with torch.no_grad():
        expected = pretrained(tokens[None]).logits[0]

    model = examples("decode_step").from_transformers(pretrained, longest=16, dtype="float16")
    found = torch.cat([model.extend(tokens[:-1], 0), model.extend(tokens[-1:], len(tokens) - 1)])
    torch.testing.assert_close(found, expected, rtol=0, atol=0.15)
    assert found.argmax(1).tolist() == expected.argmax(1).tolist()
