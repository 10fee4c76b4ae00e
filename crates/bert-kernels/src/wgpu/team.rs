//! The threads that share a row. They combine their results in shared memory and not with plane
//! operations, which a software device lacks: so the code that is tested there runs everywhere.

use cubecl::prelude::*;

pub(super) const TEAM: usize = 32;
/// The teams in a cube.
pub(super) const TEAMS: usize = 8;

/// Below every score.
pub(super) const LOWEST: f32 = -3.0e38;

/// Spare teams repeat the last row, since every thread must reach the barriers.
#[cube]
pub(super) fn own_row(rows: usize) -> usize {
    clamp_max(CUBE_POS * TEAMS + UNIT_POS_Y as usize, rows - 1)
}

#[cube]
pub(super) fn team_sum(own: f32) -> f32 {
    combine(own, false)
}

#[cube]
pub(super) fn team_max(own: f32) -> f32 {
    combine(own, true)
}

#[cube]
fn combine(own: f32, #[comptime] is_max: bool) -> f32 {
    let mut all = Shared::<[f32]>::new_slice(comptime![TEAM * TEAMS]);
    let first = UNIT_POS_Y as usize * TEAM;
    all[first + UNIT_POS_X as usize] = own;
    sync_cube();
    let mut result = all[first];
    #[unroll]
    for member in 1..TEAM {
        if is_max {
            result = clamp_min(result, all[first + member]);
        } else {
            result += all[first + member];
        }
    }
    sync_cube();
    result
}
