from tests.aten.programs import check_program, check_rejected


def test_pixels_move_with_dynamic_sizes():
    def program(a, x):
        size = [a.size(x, 2), a.size(x, 3)]
        window = ([2, 3], [2, 1], [1, 0], [1, 2])
        patches = a.im2col(x, *window)
        theta = a.expand(a.getitem(x, (slice(None), 0, slice(2), slice(1))), [-1, 2, 3])
        return {
            "shuffled": (a.pixel_shuffle(x, 2), a.pixel_unshuffle(x, 2), a.channel_shuffle(x, 2)),
            "patches": (patches, a.col2im(patches, size, *window)),
            "unpooled": a.max_unpool2d(*a.max_pool2d_with_indices(x, [2, 2]), size),
            "grids": [a.affine_grid_generator(theta, [a.size(x, 0), 1, *size], align) for align in (True, False)],
            "pooled": (a.avg_pool2d(x, size), a.max_pool2d(x, size)),
        }

    check_program(program, (2, 4, 6, 8), (1, 8, 2, 4))


def test_an_image_that_does_not_divide_raises():
    check_rejected(lambda a, x: a.pixel_unshuffle(x, 2), (1, 1, 4, 4), (1, 1, 4, 5))
