//! `burn-bert-mlm` through its command line.

mod comparing;
mod defaults;
mod devices;
mod families;
mod finetuning;
mod labelled_files;
mod mixture;
mod planning;
mod ranks;
mod safety;
mod steering;
mod tokenizers;
mod training;
mod using;
