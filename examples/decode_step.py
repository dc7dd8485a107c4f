"""One decode step of a Llama-like model, all in tile kernels: six launches for each layer, and a paged cache.

    python examples/decode_step.py                                                        # a small random model
    python examples/decode_step.py HuggingFaceTB/SmolLM2-135M-Instruct "Paris is the"     # needs `transformers`

A step reads every weight once and does little else, so all other work is fused into the products. Loading prepares
the weights for that: it multiplies the gain of each RMS norm into the matrix that follows, and puts the rows whose
results are needed together side by side.
"""

import sys
from dataclasses import dataclass

import rope
import torch
from attention_paged import paged_decode

import tileweave
import tileweave.language as T

PAGE = 16
MULTIPROCESSORS = 132


@dataclass(frozen=True)
class Sizes:
    hidden: int
    heads: int
    kv_heads: int
    dim: int
    inner: int
    vocabulary: int
    layers: int
    theta: float
    epsilon: float = 1e-5
    dtype: str = "bfloat16"


def columns(outputs):
    """Of a block's result: enough that one wave of blocks computes all the outputs, where a tile can be that wide."""
    return min(T.align_up(T.ceildiv(outputs, MULTIPROCESSORS), 16), 256)


def blocks(outputs):
    return T.ceildiv(outputs, columns(outputs))


@T.macro
def project(X, W, block, epsilon=None):
    """This block's columns of X @ W^T. With `epsilon`, each row of X is first divided by its root mean square."""
    rows, width = T.align_up(X.shape[0], 16), X.shape[1]
    block_N = columns(W.shape[0])
    block_K = 256 if block_N <= 48 else 128
    X_tile = T.alloc_shared((rows, block_K), X.dtype)
    W_tile = T.alloc_shared((block_N, block_K), X.dtype)
    acc = T.alloc_fragment((rows, block_N), "float32")
    squares = T.alloc_fragment((rows, rows), "float32")
    lengths = T.alloc_shared((rows, rows), "float32")

    T.clear(acc)
    T.clear(squares)
    for k in T.Pipelined(T.ceildiv(width, block_K), num_stages=3):
        T.copy(X[0, k * block_K], X_tile)
        T.copy(W[block * block_N, k * block_K], W_tile)
        T.gemm(X_tile, W_tile, acc, transpose_B=True)
        if epsilon is not None:
            T.gemm(X_tile, X_tile, squares, transpose_B=True)  # Its diagonal is what is wanted.
    if epsilon is not None:
        T.copy(squares, lengths)
        for i, j in T.Parallel(rows, block_N):
            acc[i, j] *= T.rsqrt(lengths[i, i] / width + epsilon)
    return acc


@tileweave.jit(out_idx=[-1])
def embedding(batch, s):
    @T.prim_func
    def embed(
        Tokens: T.Tensor((batch,), "int64"),
        W: T.Tensor((s.vocabulary, s.hidden), s.dtype),
        X: T.Tensor((batch, s.hidden), s.dtype),
    ):
        with T.Kernel(batch) as b:
            T.copy(W[Tokens[b], :], X[b, :])

    return embed


@tileweave.jit(out_idx=[-1])
def queries_and_cache(batch, longest, s):
    outputs = (s.heads + 2 * s.kv_heads) * s.dim
    cache_shape = (T.dynamic("pages"), PAGE, s.kv_heads, s.dim)

    @T.prim_func
    def project_and_rotate(
        X: T.Tensor((batch, s.hidden), s.dtype),
        W: T.Tensor((outputs, s.hidden), s.dtype),
        Cos: T.Tensor((longest, s.dim // 2), "float32"),
        Sin: T.Tensor((longest, s.dim // 2), "float32"),
        K: T.Tensor(cache_shape, s.dtype),
        V: T.Tensor(cache_shape, s.dtype),
        Table: T.Tensor((batch, longest // PAGE), "int32"),
        Lengths: T.Tensor((batch,), "int32"),
        Q: T.Tensor((batch, s.heads, s.dim), s.dtype),
    ):
        with T.Kernel(blocks(outputs)) as block:
            acc = project(X, W, block, s.epsilon)
            for b, j in T.Parallel(*acc.shape):
                output = block * columns(outputs) + j
                if b < batch and output < outputs:
                    position, head, column = Lengths[b] - 1, output // s.dim, output % s.dim
                    sin = Sin[position, column // 2]
                    turned = acc[b, j] * Cos[position, column // 2] + acc[b, j ^ 1] * (sin if j % 2 == 1 else -sin)
                    page = Table[b, position // PAGE]
                    if head < s.heads:
                        Q[b, head, column] = turned
                    elif head < s.heads + s.kv_heads:
                        K[page, position % PAGE, head - s.heads, column] = turned
                    else:
                        V[page, position % PAGE, head - s.heads - s.kv_heads, column] = acc[b, j]

    return project_and_rotate


@tileweave.jit
def residual(batch, width, s):
    @T.prim_func
    def project_and_add(
        Y: T.Tensor((batch, width), s.dtype),
        W: T.Tensor((s.hidden, width), s.dtype),
        X: T.Tensor((batch, s.hidden), s.dtype),
    ):
        with T.Kernel(blocks(s.hidden)) as block:
            acc = project(Y, W, block)
            for b, j in T.Parallel(*acc.shape):
                X[b, block * columns(s.hidden) + j] += acc[b, j]

    return project_and_add


@tileweave.jit(out_idx=[-1])
def gated(batch, s):
    @T.prim_func
    def project_and_gate(
        X: T.Tensor((batch, s.hidden), s.dtype),
        W: T.Tensor((2 * s.inner, s.hidden), s.dtype),
        Y: T.Tensor((batch, s.inner), s.dtype),
    ):
        with T.Kernel(blocks(2 * s.inner)) as block:
            acc = project(X, W, block, s.epsilon)
            pairs = columns(2 * s.inner) // 2
            for b, j in T.Parallel(acc.shape[0], pairs):
                gate = acc[b, 2 * j]
                Y[b, block * pairs + j] = gate * T.sigmoid(gate) * acc[b, 2 * j + 1]

    return project_and_gate


@tileweave.jit(out_idx=[-1])
def logits(batch, s):
    @T.prim_func
    def project_to_vocabulary(
        X: T.Tensor((batch, s.hidden), s.dtype),
        W: T.Tensor((s.vocabulary, s.hidden), s.dtype),
        Logits: T.Tensor((batch, s.vocabulary), "float32"),
    ):
        with T.Kernel(blocks(s.vocabulary)) as block:
            T.copy(project(X, W, block, s.epsilon), Logits[0, block * columns(s.vocabulary)])

    return project_to_vocabulary


class Model:
    """`weights` has the names and shapes of Hugging Face's Llama. A sequence has at most `longest` tokens."""

    def __init__(self, sizes, weights, longest, pages):
        s = self.sizes = sizes
        dtype, device = getattr(torch, s.dtype), weights["lm_head.weight"].device
        assert longest % PAGE == 0

        def after_norm(norm, matrix):
            return (matrix.float() * weights[f"{norm}.weight"].float()).to(dtype)

        def layer(number):
            name = f"model.layers.{number}"
            q, k, v, out = (weights[f"{name}.self_attn.{each}_proj.weight"] for each in "qkvo")
            gate, up, down = (weights[f"{name}.mlp.{each}_proj.weight"] for each in ("gate", "up", "down"))
            # The same order in Q and K leaves their products as they were.
            turning = torch.cat([q, k]).view(-1, 2, s.dim // 2, s.hidden).transpose(1, 2).flatten(0, 2)
            return (
                after_norm(f"{name}.input_layernorm", torch.cat([turning, v])),
                out.to(dtype),
                after_norm(f"{name}.post_attention_layernorm", torch.stack([gate, up], 1).flatten(0, 1)),
                down.to(dtype),
                torch.zeros(2, pages, PAGE, s.kv_heads, s.dim, dtype=dtype, device=device).unbind(),
            )

        self.longest, self.angles = longest, rope.tables(longest, s.dim, s.theta, device)
        self.embeddings = weights["model.embed_tokens.weight"].to(dtype)
        self.layers = [layer(number) for number in range(s.layers)]
        self.head = after_norm("model.norm", weights["lm_head.weight"])

    def step(self, tokens, table, lengths):
        """The logits that follow `tokens`. Each is number `lengths` of the sequence with that row of `table`."""
        s, batch = self.sizes, len(tokens)
        splits = max(1, min(16, 256 // (batch * s.kv_heads), self.longest // 64))
        attend = paged_decode(batch, self.longest, s.heads, s.kv_heads, s.dim, PAGE, splits, dtype=s.dtype)
        x = embedding(batch, s)(tokens, self.embeddings)
        for qkv, out, gate_and_up, down, cache in self.layers:
            q = queries_and_cache(batch, self.longest, s)(x, qkv, *self.angles, *cache, table, lengths)
            residual(batch, s.heads * s.dim, s)(attend(q, *cache, table, lengths).flatten(1), out, x)
            residual(batch, s.inner, s)(gated(batch, s)(x, gate_and_up), down, x)
        return logits(batch, s)(x, self.head)

    def extend(self, tokens, known):
        """The logits after each token that follows the `known` ones of a sequence. They run as one batch."""
        places = torch.arange(self.longest, dtype=torch.int32, device=tokens.device)
        table = places[: self.longest // PAGE].repeat(len(tokens), 1)
        return self.step(tokens, table, places[known : known + len(tokens)] + 1)


def random_weights(s, device):
    shapes = {
        "model.embed_tokens": (s.vocabulary, s.hidden),
        "model.norm": (s.hidden,),
        "lm_head": (s.vocabulary, s.hidden),
    }
    for number in range(s.layers):
        layer = {
            "input_layernorm": (s.hidden,),
            "self_attn.q_proj": (s.heads * s.dim, s.hidden),
            "self_attn.k_proj": (s.kv_heads * s.dim, s.hidden),
            "self_attn.v_proj": (s.kv_heads * s.dim, s.hidden),
            "self_attn.o_proj": (s.hidden, s.heads * s.dim),
            "post_attention_layernorm": (s.hidden,),
            "mlp.gate_proj": (s.inner, s.hidden),
            "mlp.up_proj": (s.inner, s.hidden),
            "mlp.down_proj": (s.hidden, s.inner),
        }
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}

    def random(shape):
        values = torch.randn(shape, dtype=getattr(torch, s.dtype), device=device)
        return values / shape[1] ** 0.5 if len(shape) == 2 else 1 + values / 4

    return {f"{name}.weight": random(shape) for name, shape in shapes.items()}


def reference(s, weights, tokens):
    """The logits after each token of one sequence, in float32."""
    functional, positions = torch.nn.functional, torch.arange(len(tokens), device=tokens.device)
    angles = positions, *rope.tables(len(tokens), s.dim, s.theta, tokens.device)

    def norm(x, name):
        return functional.rms_norm(x, (s.hidden,), weights[f"{name}.weight"].float(), s.epsilon)

    def times(x, name):
        return x @ weights[f"{name}.weight"].float().T

    x = weights["model.embed_tokens.weight"][tokens].float()
    for name in (f"model.layers.{number}" for number in range(s.layers)):
        normed = norm(x, f"{name}.input_layernorm")
        q, k, v = (times(normed, f"{name}.self_attn.{each}_proj").unflatten(1, (-1, s.dim)) for each in "qkv")
        by_heads = (each.transpose(0, 1) for each in (rope.reference(q, *angles), rope.reference(k, *angles), v))
        attended = functional.scaled_dot_product_attention(*by_heads, is_causal=True, enable_gqa=True)
        x = x + times(attended.transpose(0, 1).flatten(1), f"{name}.self_attn.o_proj")
        normed = norm(x, f"{name}.post_attention_layernorm")
        inner = functional.silu(times(normed, f"{name}.mlp.gate_proj")) * times(normed, f"{name}.mlp.up_proj")
        x = x + times(inner, f"{name}.mlp.down_proj")
    return times(norm(x, "model.norm"), "lm_head")


def from_transformers(pretrained, longest, dtype="bfloat16"):
    c = pretrained.config
    if c.model_type != "llama" or c.rope_parameters["rope_type"] != "default" or c.attention_bias or c.mlp_bias:
        raise ValueError("this example takes a Llama without biases, and with plain rotary positions")
    heads = c.num_attention_heads, c.num_key_value_heads, c.head_dim
    rest = c.intermediate_size, c.vocab_size, c.num_hidden_layers, c.rope_parameters["rope_theta"], c.rms_norm_eps
    return Model(Sizes(c.hidden_size, *heads, *rest, dtype), pretrained.state_dict(), longest, longest // PAGE)


def generate(name, prompt, count=8):
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = tokenizer(prompt).input_ids
    pretrained = transformers.AutoModelForCausalLM.from_pretrained(name).to(device)
    model, known = from_transformers(pretrained, T.align_up(len(text) + count, PAGE)), 0
    for _ in range(count):
        following, known = model.extend(torch.tensor(text[known:], device=device), known)[-1], len(text)
        text.append(following.argmax().item())
    print(tokenizer.decode(text))


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sizes = Sizes(
        hidden=192, heads=4, kv_heads=2, dim=64, inner=272, vocabulary=300, layers=2, theta=1e4, dtype="float16"
    )
    weights, tokens = random_weights(sizes, device), torch.randint(300, (20,), device=device)
    model = Model(sizes, weights, longest=32, pages=2)
    found = torch.cat([model.extend(tokens[:10], 0), model.extend(tokens[10:], 10)])
    torch.testing.assert_close(found, reference(sizes, weights, tokens), rtol=1e-2, atol=2e-2)
    print("the decode step matches torch")


if __name__ == "__main__":
    generate(*sys.argv[1:3]) if sys.argv[1:] else main()
