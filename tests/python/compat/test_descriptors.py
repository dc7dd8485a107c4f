"""The fields of wgmma's descriptors."""

import pytest

import tileweave.language as T
from tileweave import layout
from tileweave.compat._expressions import decl_buffer
from tileweave.compat._tensor_cores._descriptors import SwizzleMode, compute_gmma_descriptor
from tileweave.language._values import Span, nodes

MAKERS = {
    SwizzleMode.SWIZZLE_32B: layout.make_quarter_bank_swizzled_layout,
    SwizzleMode.SWIZZLE_64B: layout.make_half_bank_swizzled_layout,
    SwizzleMode.SWIZZLE_128B: layout.make_full_bank_swizzled_layout,
}


def test_the_modes_have_the_codes_of_the_hardware():
    assert [mode.wgmma_layout_type() for mode in SwizzleMode] == [0, 3, 2, 1]
    assert [mode.tcgen05_layout_type() for mode in SwizzleMode] == [0, 6, 4, 2]
    assert [mode.swizzle_byte_size() for mode in SwizzleMode] == [1, 32, 64, 128]
    assert [mode.smem_alignment() for mode in SwizzleMode] == [128, 256, 512, 1024]


@pytest.mark.parametrize("mode", MAKERS)
def test_the_offsets_are_the_distances_in_the_layout(mode):
    tile = decl_buffer((2, 16, 128), "float16", "tile", scope="shared")
    swizzled = MAKERS[mode](tile)

    def bytes_to(*indices):
        return 2 * swizzled._map.offset(nodes(indices)).value

    along_k = compute_gmma_descriptor(swizzled, tile, False, region=[Span(1, 1), Span(8, 8), Span(80, 16)])
    across_k = compute_gmma_descriptor(swizzled, tile, True)
    assert along_k.swizzle_mode is across_k.swizzle_mode is mode
    assert 16 * along_k.stride_byte_offset == 16 * across_k.stride_byte_offset == bytes_to(0, 8, 0)
    assert (
        2 * along_k.k_panel_stride(8) == 16 * across_k.leading_byte_offset == bytes_to(0, 0, along_k.swizzle_atom_elems)
    )
    assert along_k.slice_byte_offset == bytes_to(1, 8, 80)


def test_another_layout_is_refused():
    tile = decl_buffer((16, 64), "float16", "tile", scope="shared")
    with pytest.raises(ValueError, match="only the 32, 64 and 128-byte swizzles of `tile`"):
        compute_gmma_descriptor(T.Layout(tile.shape, lambda i, j: (j, i)), tile, False)
