//! `burn-bert-mlm` through its command line.

mod comparing;
mod defaults;
mod devices;
mod embedding_models;
mod families;
mod finetuning;
mod kept_heads;
mod labelled_files;
mod mixture;
mod other_formats;
mod planning;
mod ranks;
mod safety;
mod steering;
mod tokenizers;
mod training;
mod using;
