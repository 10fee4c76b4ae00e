//! `burn-bert-mlm` through its command line.

mod advice;
mod baselines;
mod comparing;
mod defaults;
mod devices;
mod embedding_models;
mod families;
mod finetuning;
mod inputs_in_use;
mod kept_heads;
mod label_meanings;
mod labelled_files;
mod mixture;
mod other_formats;
mod planning;
mod predicting;
mod ranks;
mod replacing;
mod safety;
mod search;
mod spreadsheets;
mod steering;
mod teachers;
mod tokenizers;
mod training;
mod using;
