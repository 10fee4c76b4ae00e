//! The tools together, and the project around them.

mod counts;
mod damage;
mod docs;
mod features;
mod flags;
mod formats;
mod lost_work;
mod project;
mod releases;
mod setup;
