//! The hash of [`crate::dropout`], on the device.

use burn_tensor::{Device, Tensor};
use cubecl::prelude::*;

use super::launch::{Grid, Operand, floats, ints, launch, unread};
use super::record;
use crate::Dropout;

/// With a threshold of 0 nothing is dropped, and `keys` is not read.
#[derive(CubeLaunch, CubeType)]
pub(super) struct DropoutArgs {
    keys: Box<[u32]>,
    site: u32,
    pub(super) threshold: u32,
    scale: f32,
}

/// The scalars of a [`DropoutArgs`].
#[derive(Clone, Copy)]
pub(super) struct DropoutScalars(u32, u32, f32);

impl DropoutScalars {
    /// The scalars of a dropout, or of none, and the buffer of its tokens' keys.
    pub(super) fn of(dropout: Option<&Dropout>, device: &Device) -> (Self, Operand) {
        match dropout {
            Some(own) => (Self(own.site, own.threshold(), own.scale()), ints(&own.keys)),
            None => (Self(0, 0, 1.0), unread(device)),
        }
    }

    pub(super) fn with(self, keys: BufferArg) -> DropoutArgsLaunch {
        DropoutArgsLaunch::new(keys, self.0, self.1, self.2)
    }
}

#[cube]
fn mix(x: u32) -> u32 {
    let y = (x ^ (x >> 16)) * 0x85eb_ca6bu32;
    let z = (y ^ (y >> 13)) * 0xc2b2_ae35u32;
    z ^ (z >> 16)
}

#[cube]
pub(super) fn key_of(dropout_args: &DropoutArgs, token: usize, head: usize) -> u32 {
    let mut key = 0u32;
    if dropout_args.threshold > 0 {
        key = mix(dropout_args.keys[token] ^ mix((dropout_args.site << 12) | head as u32));
    }
    key
}

#[cube]
pub(super) fn factor(dropout_args: &DropoutArgs, key: u32, element: usize) -> f32 {
    select(mix(key + element as u32) >= dropout_args.threshold, dropout_args.scale, 0.0f32)
}

pub(super) fn dropout(x: Tensor<2>, dropout: Dropout) -> Tensor<2> {
    record([x], |[x]| (dropped(&x, &dropout), Box::new(move |dy| [dropped(&dy, &dropout)])))
}

fn dropped(x: &Tensor<2>, dropout: &Dropout) -> Tensor<2> {
    let [rows, width] = x.dims();
    let (scalars, keys) = DropoutScalars::of(Some(dropout), &x.device());
    let size = rows * width;
    let [y] = launch(
        Grid::Elements(size),
        [floats(x), keys],
        [[rows, width]],
        move |on, count, dim, [x, keys], [y]| {
            drop_elements::launch(on, count, dim, x, scalars.with(keys), y, size, width);
        },
    );
    y
}

/// `y = x × mask / (1 - rate)`, both `[T, width]`. On a gradient, this is the backward pass.
#[cube(launch)]
fn drop_elements(x: &[f32], dropout_args: &DropoutArgs, y: &mut [f32], size: usize, width: usize) {
    let at = ABSOLUTE_POS;
    if at < size {
        let kept = factor(dropout_args, key_of(dropout_args, at / width, 0usize), at % width);
        y[at] = x[at] * kept;
    }
}
