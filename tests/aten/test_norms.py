import math

from tests.aten.programs import check_program


def test_norms_and_distances_follow_dynamic_sizes():
    def program(a, x):
        row = a.slice(x, 0, 0, 1)
        return {
            "vectors": [a.linalg_norm(x, order, [1], True) for order in (None, 0, 1, 3, -math.inf)],
            "matrices": [a.linalg_matrix_norm(x, order) for order in ("fro", "nuc", 1, -1, 2, math.inf)],
            "scaled": (a.renorm(x, 2, 0, 1.0), a._weight_norm(x, a.norm_except_dim(a.cos(x)))),
            "distances": (a.dist(x, row), a.pairwise_distance(x, row), a.cosine_similarity(x, row)),
        }

    check_program(program, (3, 4), (1, 1), (5, 2))
