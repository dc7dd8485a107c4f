"""Draws a token from each row of logits: among the top k, cut to those that make up `top_p`, at a temperature."""

import torch

import tileweave
import tileweave.language as T


@T.macro
def first_to_reach(sums, mass):
    is_past = T.alloc_fragment(sums.shape, "int32")
    first = T.alloc_fragment((1,), "int32")
    for j in T.Parallel(*sums.shape):
        is_past[j] = sums[j] >= mass
    T.argmax(is_past, first)  # Of equal maxima, it takes the first.
    return first[0]


@tileweave.jit(out_idx=[-1])
def sample(vocabulary, k, chunk=4096, threads=256, dtype="float32"):
    batch, chunks = T.dynamic("batch"), T.ceildiv(vocabulary, chunk)

    @T.prim_func
    def draw(
        Logits: T.Tensor((batch, vocabulary), dtype),
        Uniform: T.Tensor((batch,), "float32"),
        temperature: T.float32,
        top_p: T.float32,
        Tokens: T.Tensor((batch,), "int32"),
    ):
        Best = T.alloc_global((batch, chunks * k), "float32")
        Places = T.alloc_global((batch, chunks * k), "int32")

        with T.Kernel(chunks, batch, threads=threads) as (c, b):
            logits = T.alloc_fragment((chunk,), "float32")
            for j in T.Parallel(chunk):
                logits[j] = Logits[b, c * chunk + j] if c * chunk + j < vocabulary else -T.infinity("float32")
            T.topk(logits, Best[b, c * k : (c + 1) * k], Places[b, c * k : (c + 1) * k])

        with T.Kernel(batch, threads=threads) as b:
            best = T.alloc_shared((k,), "float32")
            places = T.alloc_shared((k,), "int32")
            running = T.alloc_shared((k,), "float32")

            T.topk(Best[b, :], best, places)
            for j in T.Parallel(k):
                running[j] = T.exp((best[j] - best[0]) / temperature)
            T.cumsum(running)
            last_kept = first_to_reach(running, top_p * running[k - 1])
            winner = places[first_to_reach(running, Uniform[b] * running[last_kept])]
            Tokens[b] = winner // k * chunk + Places[b, winner]

    return draw


def reference(logits, uniform, temperature, top_p, k):
    best, tokens = logits.topk(k)
    running = (best / temperature).softmax(1).cumsum(1)
    kept = running.gather(1, torch.searchsorted(running, top_p * running[:, -1:]))
    return tokens.gather(1, torch.searchsorted(running, uniform[:, None] * kept))[:, 0]


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    logits, uniform = torch.randn(6, 5000, device=device), torch.rand(6, device=device)
    tokens = sample(5000, 20)(logits, uniform, 0.7, 0.9)
    assert torch.equal(tokens.long(), reference(logits, uniform, 0.7, 0.9, 20))
    print("sampling matches torch")


if __name__ == "__main__":
    main()
