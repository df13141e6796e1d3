from tests.aten.programs import check_program, check_rejected


def test_products_follow_dynamic_sizes():
    def program(a, x):
        row, column = a.select(x, 0, 0), a.select(x, 1, 0)
        return {
            "vectors": (a.outer(row, column), a.addr(x, column, row, beta=2), a.linalg_vecdot(x, row), a.trace(x)),
            "matrices": (a.inner(x, x), a.tensordot(x, x, [0], [0]), a.kron(x, row), a.linalg_cross(x, a.cos(x))),
        }

    check_program(program, (4, 3), (1, 3))


def test_batches_of_matrices_do_not_broadcast():
    check_rejected(lambda a, x, y: a.bmm(x, y), [(2, 3, 3), (2, 3, 3)], [(1, 3, 3), (2, 3, 3)])
