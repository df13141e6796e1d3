"""NumPy model code as people write it. Each takes a float32 matrix of 6 columns and at least 3 rows."""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

_rng = np.random.default_rng(0)
W, U, V = _rng.standard_normal((3, 6, 6), dtype="f4") / 2
B = _rng.standard_normal(6, dtype="f4")
EMBEDDING = _rng.standard_normal((20, 6), dtype="f4")
KERNEL = _rng.standard_normal((2, 1, 3, 3), dtype="f4")
CENTRES = _rng.standard_normal((3, 6), dtype="f4")

ANY_LENGTH, GUARDED = [], []  # the second kind loops or branches in Python, so other inputs may be refused


def any_length(function):
    ANY_LENGTH.append(function)
    return function


def guarded(function):
    GUARDED.append(function)
    return function


def softmax(x, axis=-1):
    e = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return e / np.sum(e, axis=axis, keepdims=True)


def sigmoid(x):
    return 1.0 / (1.0 + np.exp(-x))


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@any_length
def gpt_block(x):
    ids = np.argmax(x, axis=-1)
    h = np.take(EMBEDDING, ids, axis=0) + np.take(EMBEDDING, np.arange(len(ids)), axis=0)
    normed = (h - np.mean(h, -1, keepdims=True)) / np.sqrt(np.var(h, -1, keepdims=True) + 1e-5)
    qkv = [np.split(part, 2, axis=-1) for part in np.split(normed @ np.hstack([W, U, V]), 3, axis=-1)]
    mask = (1 - np.tri(h.shape[0], dtype=h.dtype)) * -1e10
    heads = [softmax(q @ k.T / np.sqrt(q.shape[-1]) + mask) @ v for q, k, v in zip(*qkv, strict=True)]
    h = h + np.hstack(heads)
    return gelu(h @ W) @ EMBEDDING.T


@any_length
def grouped_query_attention(x):
    n, d = x.shape
    q = (x @ W).reshape(n, 2, d // 2).transpose(1, 0, 2)
    k = np.repeat((x @ U)[None, :, :3], 2, axis=0)
    scores = q @ k.swapaxes(-1, -2) * (d // 2) ** -0.5
    scores += np.triu(np.full((n, n), float("-inf")), k=1)
    return (softmax(scores) @ k).transpose(1, 0, 2).reshape(n, -1)


@any_length
def rotary_embedding(x):
    n, d = x.shape
    angles = np.outer(np.arange(n), 1.0 / (10000 ** (np.arange(0, d, 2)[: d // 2] / d)))
    real, imaginary = np.split(x.reshape((*x.shape[:-1], -1, 2)), 2, axis=-1)
    turned = (real.squeeze(-1) + 1j * imaginary.squeeze(-1)) * np.exp(1j * angles)
    return np.stack([turned.real, turned.imag], axis=-1).reshape(x.shape)


@any_length
def sinusoids(x):
    table = np.zeros(x.shape)
    angles = np.arange(len(x))[:, np.newaxis] * np.exp(np.arange(0, 6, 2) * -(math.log(10000.0) / x.shape[1]))
    table[:, 0::2] = np.sin(angles)
    table[:, 1::2] = np.cos(angles)
    return x * math.sqrt(x.shape[-1]) + table


@any_length
def local_attention_with_alibi(x):
    distance = np.arange(len(x))[None] - np.arange(len(x))[:, None]
    scores = x @ x.T - 0.5 * np.abs(distance)
    scores[(distance > 0) | (distance < -2)] = -np.inf
    return softmax(scores) @ x


@any_length
def swiglu_with_rms_norm(x):
    h = x * np.reciprocal(np.sqrt((x**2).mean(-1, keepdims=True) + np.finfo(x.dtype).eps))
    return (h @ W * sigmoid(h @ W) * (h @ U)) @ V


@any_length
def im2col_by_slices(x):
    image = np.pad(x[None, None], [(0, 0), (0, 0), (1, 1), (1, 1)], "constant")
    n, c, h, w = image.shape
    columns = np.zeros((n, c, 3, 3, h - 2, w - 2))
    for i in range(3):
        for j in range(3):
            columns[:, :, i, j, :, :] = image[:, :, i : i + h - 2, j : j + w - 2]
    flat = columns.transpose(0, 4, 5, 1, 2, 3).reshape(n * (h - 2) * (w - 2), -1)
    return np.dot(flat, KERNEL.reshape(2, -1).T).reshape(n, h - 2, w - 2, -1)


@any_length
def im2col_by_indices(x):
    h, w = x.shape[0] - 2, x.shape[1] - 2
    i = np.repeat(np.arange(3), 3).reshape(-1, 1) + np.repeat(np.arange(h), w).reshape(1, -1)
    j = np.tile(np.arange(3), 3).reshape(-1, 1) + np.tile(np.arange(w), h).reshape(1, -1)
    return KERNEL.reshape(2, -1) @ x[i, j]


@any_length
def convolution_by_strides(x):
    padded = np.pad(x, 1)
    return np.einsum("hwij,oij->ohw", as_strided(padded, (*x.shape, 3, 3), padded.strides * 2), KERNEL[:, 0])


@any_length
def convolution_by_windows(x):
    return np.tensordot(sliding_window_view(x, (3, 3))[::2, ::2], KERNEL[:, 0], axes=([2, 3], [1, 2]))


@any_length
def transposed_convolution(x):
    h, w = x.shape
    out = np.zeros((2 * h + 1, 2 * w + 1), x.dtype)
    for i, j in np.ndindex(3, 3):
        out[i : i + 2 * h : 2, j : j + 2 * w : 2] += x * KERNEL[0, 0, i, j]
    return out


@any_length
def max_pool(x):
    h, w = x.shape
    return x[: h - h % 2].reshape(h // 2, 2, w // 2, 2).max(axis=(1, 3))


@any_length
def bilinear_resize(x):
    rows = np.linspace(0, len(x) - 1, 2 * len(x))
    low = np.floor(rows).astype(int)
    weight = (rows - low)[:, None]
    return x[low] * (1 - weight) + x[np.minimum(low + 1, len(x) - 1)] * weight


@any_length
def sobel(x):
    padded = np.pad(x, 1, mode="edge")
    across, down = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    return np.hypot(across, down), np.rad2deg(np.arctan2(down, across)) % 180


@any_length
def gru_over_columns(x):
    h, states = np.zeros((x.shape[0], 6), "f4"), []
    for t in range(x.shape[1]):
        gate = sigmoid(x[:, t, None] * B + h @ U)
        h = (1 - gate) * h + gate * np.tanh(h @ W + x[:, [t]])
        states.append(h)
    return np.array(states).transpose(1, 0, 2)


@guarded
def lstm_over_rows(x):
    h, c, out = np.zeros(3), np.zeros(3), np.empty((len(x), 3))
    for t, step in enumerate(x):
        i, f, g, o = np.split(np.concatenate([step, h]) @ np.tile(np.vstack([W, U[:3]]), 2), 4)
        c *= sigmoid(f)
        c += sigmoid(i) * np.tanh(g)
        out[t] = h = sigmoid(o) * np.tanh(c)
    return out


@any_length
def kmeans_step(x):
    labels = np.linalg.norm(x[:, None] - CENTRES, axis=2).argmin(axis=1)
    sums = np.zeros_like(CENTRES)
    np.add.at(sums, labels, x)
    return sums / np.maximum(np.bincount(labels, minlength=3), 1)[:, None], labels


@guarded
def kmeans_by_masks(x):
    labels = ((x[:, None] - CENTRES) ** 2).sum(-1).argmin(1)
    return np.array([x[labels == k].mean(axis=0) if np.any(labels == k) else CENTRES[k] for k in range(3)])


@any_length
def nearest_neighbours(x):
    distances = (x**2).sum(1)[:, None] + (x**2).sum(1) - 2 * x.dot(x.T)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1)[:, :2]


@any_length
def gaussian_mixture(x):
    covariance = W @ W.T + np.eye(6)
    deltas = x[:, None] - CENTRES
    logs = -0.5 * np.einsum("nki,ij,nkj->nk", deltas, np.linalg.inv(covariance), deltas)
    logs -= 0.5 * (x.shape[1] * np.log(2 * np.pi) + np.linalg.slogdet(covariance)[1])
    return np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))


@any_length
def pca(x):
    centred = x - x.mean(axis=0)
    _, singular, vt = np.linalg.svd(centred, full_matrices=False)
    vt *= np.sign(vt[range(2), np.abs(vt[:2]).argmax(1)]).prod()
    return centred @ vt[:2].T, singular[:2] ** 2 / (len(x) - 1)


@any_length
def whitening(x):
    scales, vectors = np.linalg.eigh(np.cov(x, rowvar=False) + np.eye(x.shape[1]))
    return x @ vectors @ np.diag(scales**-0.5) @ vectors.T


@any_length
def ridge_regression(x):
    design = np.c_[np.ones(len(x)), x[:, 1:]]
    return np.linalg.solve(design.T @ design + 0.1 * np.identity(design.shape[1]), design.T @ x[:, 0])


@any_length
def gaussian_process(x):
    kernel = np.exp(-0.5 * np.subtract.outer(x[:, 0], x[:, 0]) ** 2)
    kernel[np.diag_indices_from(kernel)] += 0.1
    lower = np.linalg.cholesky(kernel)
    return np.linalg.solve(lower.T, np.linalg.solve(lower, x[:, 1])), np.log(np.diagonal(lower)).sum()


@any_length
def kalman_update(x):
    covariance = np.eye(6) + x.T @ x
    gain = covariance @ W.T @ np.linalg.inv(W @ covariance @ W.T + np.eye(6))
    return x[0] + gain @ (x[-1] - W @ x[0])


@any_length
def logistic_regression_by_descent(x):
    weights, bias, labels = np.zeros(6), 0.0, (x[:, 0] > 0).astype(float)
    for _ in range(3):
        error = sigmoid(x @ weights + bias) - labels
        weights -= 0.1 * x.T @ error / len(x)
        bias -= 0.1 * error.mean()
    return weights, bias


@any_length
def cross_entropy_and_gradient(x):
    labels, probabilities = x.argmin(1), softmax(x)
    loss = -np.log(probabilities[np.arange(len(x)), labels]).mean()
    probabilities[np.arange(len(x)), labels] -= 1
    probabilities /= len(x)
    return loss, probabilities


@any_length
def smoothed_one_hot(x):
    hot = np.full((x.shape[0], 6), 0.02)
    hot[np.arange(x.shape[0]), x.argmax(1)] = 0.9
    return hot + np.eye(6)[x.argmin(1)]


@any_length
def mixture_of_experts(x):
    gates = softmax(x @ W[:, :3])
    chosen, out = np.argsort(-gates, axis=-1)[:, :2], np.zeros_like(x)
    for number, expert in enumerate((W, U, V)):
        rows, _ = np.where(chosen == number)
        out[rows] += gates[rows, number, None] * (x[rows] @ expert)
    return out


@any_length
def top_k_and_top_p(x):
    logits = np.where(x < np.partition(x, -4, axis=-1)[:, [-4]], -np.inf, x)
    order = np.argsort(logits)[:, ::-1]
    drop = np.cumsum(softmax(np.take_along_axis(logits, order, -1)), -1) > 0.8
    drop[:, 1:], drop[:, 0] = drop[:, :-1].copy(), False
    mask = np.zeros_like(drop)
    np.put_along_axis(mask, order, drop, axis=-1)
    return softmax(np.where(mask, -np.inf, logits))


@any_length
def beam_step(x):
    best = np.argsort(x, axis=None)[-3:]
    return np.divmod(best, x.shape[1]), x.ravel()[best]


@any_length
def greedy_decoding(x):
    ids = x.argmax(1)
    for _ in range(3):
        ids = np.append(ids, np.argmax(np.take(EMBEDDING, ids, 0).mean(0) @ W))
    return ids


@any_length
def ctc_collapse(x):
    best = x.argmax(-1)
    return best[np.insert(best[1:] != best[:-1], 0, True) & (best != 0)]


@guarded
def viterbi(x):
    score, pointers = x[0], []
    for emission in x[1:]:
        pointers.append((score[:, None] + W).argmax(0))
        score = (score[:, None] + W).max(0) + emission
    path = [score.argmax()]
    for pointer in reversed(pointers):
        path.insert(0, pointer[path[0]])
    return np.array(path)


def overlaps(boxes):
    corners = np.maximum(boxes[:, None, :2], boxes[:, :2]), np.minimum(boxes[:, None, 2:], boxes[:, 2:])
    shared, areas = np.prod(np.clip(corners[1] - corners[0], 0, None), 2), np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    return shared / (areas[:, None] + areas - shared)


@any_length
def matrix_nms(x):
    boxes = np.concatenate([x[:, :2], x[:, :2] + np.exp(x[:, 2:4])], axis=1)[x[:, 4].argsort()[::-1]]
    return boxes[np.triu(overlaps(boxes), 1).max(0) < 0.2]


@guarded
def greedy_nms(x):
    table, order, keep = overlaps(np.hstack([x[:, :2], x[:, :2] + 2])), x[:, 4].argsort()[::-1], []
    while order.size > 0:
        keep.append(order[0])
        order = order[np.where(table[order[0], order[1:]] <= 0.3)[0] + 1]
    return keep


@any_length
def decode_boxes(x):
    columns, rows = np.meshgrid(np.arange(2), np.arange(len(x)))
    boxes = np.copy(x[:, :4])
    boxes[..., 0:2] = (sigmoid(x[..., 0:2]) + columns + rows) * 8
    boxes[:, [2, 3]] = np.exp(boxes[:, [2, 3]]).clip(0, 4)
    left, top, width, height = boxes.T
    return np.column_stack((left, top, left + width, top + height))


@any_length
def log_mel_features(x):
    signal = np.pad(np.append(x.flat[0], x.ravel()[1:] - 0.97 * x.ravel()[:-1]), 4, mode="reflect")
    frames = signal[np.arange(8)[None, :] + 4 * np.arange(1 + (len(signal) - 8) // 4)[:, None]]
    frames *= np.hamming(8)
    power = np.abs(np.fft.rfft(frames, n=10)) ** 2 @ np.abs(W)
    logs = np.log10(np.maximum(power, 1e-10))
    return (np.maximum(logs, logs.max() - 8.0) + 4.0) / 4.0


@any_length
def fft_convolution(x):
    size = 2 ** int(np.ceil(np.log2(x.shape[1] * 2)))
    return np.fft.irfft(np.fft.rfft(x, size) * np.fft.rfft(B, size), size)[:, :6]


@any_length
def resample_and_smooth(x):
    signal = x.ravel()
    resampled = np.interp(np.linspace(0, 1, signal.size * 2 // 3), np.linspace(0, 1, signal.size), signal)
    return np.convolve(resampled, np.ones(3) / 3, mode="same"), np.mean(np.diff(np.signbit(signal)))


@any_length
def graph_convolution(x):
    adjacency = (x @ x.T > 0).astype("f4") + np.eye(len(x))
    scale = np.diag(np.power(adjacency.sum(1), -0.5))
    return np.maximum(functools.reduce(np.matmul, [scale, adjacency, scale, x, W]), 0)


@any_length
def sinkhorn(x):
    plan = np.exp(x)
    for _ in range(3):
        plan /= plan.sum(axis=1, keepdims=True)
        plan /= plan.sum(axis=0) * x.shape[1] / x.shape[0]
    return plan


@any_length
def quantise(x):
    scale = np.abs(x).max(axis=1, keepdims=True) / np.iinfo(np.int8).max
    codes = np.clip(np.round(x / scale), -128, 127).astype(np.int8)
    packed = (codes[:, ::2].view(np.uint8) & 0xF0) | (codes[:, 1::2].view(np.uint8) >> 4)
    return codes.astype(np.int32) @ codes.T.astype(np.int32), packed


@any_length
def robust_scaling(x):
    data = np.where(x > 1.5, np.nan, x)
    data = np.where(np.isnan(data), np.nanmedian(data), data)
    low, high = np.percentile(data, [25, 75], axis=0)
    return (data - np.median(data, axis=0)) / (high - low + 1e-3)


@any_length
def decision_tree(x):
    features, thresholds, node = np.array([0, 1, 2, 3, 4, 5, 0]), np.linspace(-1, 1, 7), np.zeros(len(x), dtype=int)
    for _ in range(3):
        node = 2 * node + 1 + (x[np.arange(len(x)), features[node]] > thresholds[node])
    return node - 7


@any_length
def confusion_and_ranking(x):
    confusion = np.zeros((6, 6), dtype=np.int64)
    np.add.at(confusion, (x.argmax(1), (x @ W).argmax(1)), 1)
    return confusion.trace() / confusion.sum(), x[:, 0].argsort().argsort(), np.unique(x.argmax(1), return_counts=True)


@any_length
def masked_mean_pooling(x):
    lengths = (x > 0).sum(1)
    mask = np.expand_dims(np.arange(x.shape[1]), 0) < lengths[:, None]
    pooled = np.sum(x * mask, 1) / np.clip(mask.sum(1), a_min=1e-9, a_max=None)
    return pooled / max(np.linalg.norm(pooled), 1e-12)


@any_length
def rows_one_by_one(x):
    return np.apply_along_axis(lambda column: column / np.abs(column).sum(), 0, x)


@any_length
def pad_to_a_multiple(x):
    blocks = -(-len(x) // 4)
    padded = np.zeros((blocks * 4, *x.shape[1:]), dtype=x.dtype)
    padded[: len(x)] = x
    return padded.reshape(blocks, 4, -1), x[-min(len(x), 64) :]


@any_length
def checked_input(x):
    x = np.atleast_2d(np.asarray(x, dtype=np.float64))
    assert x.ndim == 2 and x.shape[1] == W.shape[0], f"bad shape {x.shape}"
    if not np.all(np.isfinite(x)) or not np.issubdtype(x.dtype, np.floating):
        raise ValueError("not finite")
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.log(x)) @ W


@any_length
def piecewise_activations(x):
    stable = np.empty_like(x)
    positive = x >= 0
    stable[positive] = 1 / (1 + np.exp(-x[positive]))
    stable[~positive] = np.exp(x[~positive]) / (1 + np.exp(x[~positive]))
    return stable, np.float32(0.5) * np.where(x > 0, x, np.expm1(x)), x / np.float32(x.shape[1])


@any_length
def rotations(x):
    cos, sin = np.cos(x[0, 0]), np.sin(x[0, 0])
    matrix = np.eye(4)
    matrix[:2, :2] = [[cos, -sin], [sin, cos]]
    matrix[:3, 3] = np.cross(x[0, :3], x[1, :3])
    return np.hstack([x[:, :3], np.ones((len(x), 1))]) @ matrix.T


@any_length
def gaussian_heat_map(x):
    rows, columns = np.mgrid[: x.shape[0], : x.shape[1]]
    top, left = np.unravel_index(np.argmax(x), x.shape)
    return np.exp(-((rows - top) ** 2 + (columns - left) ** 2) / 2)


@any_length
def scaled_by_python_numbers(x):
    return x / math.sqrt(float(x.shape[-1])) * math.floor(x.shape[0] * 0.5) + x.max().item()


@any_length
def shrunk_covariance(x):
    covariance = np.dot(x.T, x) / x.shape[0]
    shrunk = 0.9 * covariance
    shrunk.flat[:: x.shape[1] + 1] += 0.1 * np.trace(covariance) / x.shape[1]
    return shrunk


@any_length
def factorisation_machine(x):
    return x @ B + 0.5 * np.sum(np.square(x @ W) - np.square(x) @ np.square(W), axis=1)


@any_length
def feature_interactions(x):
    products = np.matmul(x[:, :, None], x[:, None, :])
    return np.concatenate((x, products[(slice(None), *np.triu_indices_from(products[0], k=1))]), axis=1)


@any_length
def embedding_bag(x):
    ids, offsets = (np.abs(x) * 5).astype(np.int64).ravel() % 20, np.arange(0, x.size + 1, 6)
    totals = np.vstack([np.zeros(6), np.cumsum(np.take(EMBEDDING, ids, 0), 0)])
    return totals[offsets[1:]] - totals[offsets[:-1]]


@any_length
def shifted_windows(x):
    rolled = np.roll(np.pad(x, ((0, len(x) % 2), (0, 0))), shift=(-1, -1), axis=(0, 1))
    return rolled.reshape(-1, 2, 3, 2).swapaxes(1, 2).reshape(-1, 4)


@any_length
def radial_mask(x):
    rows, columns = np.ogrid[: len(x), -1:1:6j]
    spectrum = np.fft.fftshift(np.fft.fft2(x))
    spectrum[(rows - len(x) // 2) ** 2 + columns**2 > 2] = 0
    return np.fft.ifft2(np.fft.ifftshift(spectrum)).real


@any_length
def repetition_penalty(x):
    logits, seen = x[-1].copy(), np.union1d(x.argmax(1), [0])
    logits[seen] = np.where(logits[seen] < 0, logits[seen] * 1.2, logits[seen] / 1.2)
    np.putmask(logits, logits < -1, -1)
    return logits, np.setdiff1d(np.arange(6), seen), np.intersect1d(seen, x.argmin(1))


@any_length
def voxel_counts(x):
    cells = np.ravel_multi_index(np.clip(x[:, :2] + 2, 0, 3).astype(int).T, (4, 4))
    return np.bincount(cells, minlength=16).reshape(4, 4), np.ediff1d(np.sort(cells))
