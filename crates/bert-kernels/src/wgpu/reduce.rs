//! Reductions over the threads that share a row. They go through shared memory and not through
//! plane (warp) operations, which a software device lacks: so the code that is tested there runs
//! everywhere.

use cubecl::prelude::*;

/// The threads that share a row, which lie along a cube's x axis. They need not be one plane.
pub(super) const THREADS_PER_ROW: usize = 32;
/// The rows that a cube (a thread block) takes, along its y axis.
pub(super) const ROWS_PER_CUBE: usize = 8;

/// A finite number below every score, from which a maximum starts.
pub(super) const LOWEST: f32 = -3.0e38;

/// This thread's row. Spare threads repeat the last row, since all must reach the barriers.
#[cube]
pub(super) fn own_row(rows: usize) -> usize {
    clamp_max(CUBE_POS * ROWS_PER_CUBE + UNIT_POS_Y as usize, rows - 1)
}

/// The sum of `own` over the threads of a row, which each of them receives.
#[cube]
pub(super) fn row_sum(own: f32) -> f32 {
    combine(own, false)
}

/// The maximum of `own` over the threads of a row, which each of them receives.
#[cube]
pub(super) fn row_max(own: f32) -> f32 {
    combine(own, true)
}

#[cube]
fn combine(own: f32, #[comptime] is_max: bool) -> f32 {
    let mut all = Shared::<[f32]>::new_slice(comptime![THREADS_PER_ROW * ROWS_PER_CUBE]);
    let first = UNIT_POS_Y as usize * THREADS_PER_ROW;
    all[first + UNIT_POS_X as usize] = own;
    sync_cube();
    let mut result = all[first];
    #[unroll]
    for thread in 1..THREADS_PER_ROW {
        if is_max {
            result = clamp_min(result, all[first + thread]);
        } else {
            result += all[first + thread];
        }
    }
    sync_cube();
    result
}
