//! `burn-bert-mlm` through its command line.

mod advice;
mod comparing;
mod defaults;
mod devices;
mod embedding_models;
mod families;
mod finetuning;
mod inputs_in_use;
mod kept_heads;
mod labelled_files;
mod mixture;
mod other_formats;
mod planning;
mod ranks;
mod replacing;
mod safety;
mod steering;
mod tokenizers;
mod training;
mod using;
