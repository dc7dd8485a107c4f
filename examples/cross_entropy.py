"""Cross-entropy of each row of logits, and its gradient. Each pass reads the logits once, and stores no softmax."""

import torch

import tileweave
import tileweave.language as T

IGNORED = -100  # As in torch, a row with this label has no loss and no gradient.


@T.macro
def add_exponentials(a, b):
    """Each is a sum of exponentials, as its largest exponent and the sum divided by the exponential of that."""
    decay = T.exp(-abs(a[0] - b[0]))
    return T.max(a[0], b[0]), a[1] + b[1] * decay if a[0] > b[0] else b[1] + a[1] * decay


@tileweave.jit(out_idx=[-2, -1])
def forward(classes, block=2048, threads=512, dtype="bfloat16"):
    rows = T.dynamic("rows")

    @T.prim_func
    def cross_entropy(
        Logits: T.Tensor((rows, classes), dtype),
        Labels: T.Tensor((rows,), "int64"),
        Losses: T.Tensor((rows,), "float32"),
        LogTotals: T.Tensor((rows,), "float32"),
    ):
        with T.Kernel(rows, threads=threads) as row:
            peaks, totals = T.alloc_fragment((block,), "float32"), T.alloc_fragment((block,), "float32")
            peak, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")

            T.fill(peaks, -1e30)  # Finite, so that logits of -inf add 0 and not NaN.
            T.clear(totals)
            for k in T.serial(T.ceildiv(classes, block)):
                for j in T.Parallel(block):
                    if k * block + j < classes:
                        logit = T.float32(Logits[row, k * block + j])
                        peaks[j], totals[j] = add_exponentials((peaks[j], totals[j]), (logit, 1.0))
            T.reduce((peaks, totals), (peak, total), fn=add_exponentials)

            label, log_total = Labels[row], peak[0] + T.log(total[0])
            T.device_assert(label == IGNORED or 0 <= label < classes, "a label is no class")
            LogTotals[row] = log_total
            Losses[row] = 0 if label == IGNORED else log_total - Logits[row, label]

    return cross_entropy


@tileweave.jit(out_idx=[-1])
def backward(classes, block=4096, threads=256, dtype="bfloat16"):
    rows = T.dynamic("rows")

    @T.prim_func
    def cross_entropy_gradient(
        Logits: T.Tensor((rows, classes), dtype),
        Labels: T.Tensor((rows,), "int64"),
        LogTotals: T.Tensor((rows,), "float32"),
        Upstream: T.Tensor((rows,), "float32"),
        Gradient: T.Tensor((rows, classes), dtype),
    ):
        with T.Kernel(rows, T.ceildiv(classes, block), threads=threads) as (row, k):
            label, log_total, upstream = Labels[row], LogTotals[row], Upstream[row]
            for j in T.Parallel(block):
                column = k * block + j
                slope = T.exp(Logits[row, column] - log_total) - T.float32(column == label)
                Gradient[row, column] = 0 if label == IGNORED else upstream * slope

    return cross_entropy_gradient


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        losses, log_totals = forward(logits.shape[1], dtype=logits.dtype)(logits, labels)
        ctx.save_for_backward(logits, labels, log_totals)
        return losses

    @staticmethod
    def backward(ctx, upstream):
        logits, labels, log_totals = ctx.saved_tensors
        return backward(logits.shape[1], dtype=logits.dtype)(logits, labels, log_totals, upstream.contiguous()), None


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    logits = (4 * torch.randn(7, 5000, device=device)).bfloat16()
    logits[0, 100:] = -torch.inf
    labels = torch.tensor([3, 4999, IGNORED, 0, 77, 4096, 1234], device=device)
    ours, theirs = logits.clone().requires_grad_(), logits.float().requires_grad_()
    losses, expected = (
        CrossEntropy.apply(ours, labels),
        torch.nn.functional.cross_entropy(theirs, labels, reduction="none"),
    )
    torch.testing.assert_close(losses, expected)
    (losses.sum() + expected.sum()).backward()
    torch.testing.assert_close(ours.grad.float(), theirs.grad, rtol=1e-2, atol=1e-6)
    print("cross-entropy matches torch")


if __name__ == "__main__":
    main()
