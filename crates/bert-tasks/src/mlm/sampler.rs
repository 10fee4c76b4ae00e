//! Which tokens each step's sampled softmax takes.

use std::sync::Arc;

use bert_kernels::Sample;
use bert_model::Config;
use toolkit::random::Random;

/// Below 1, so that rare tokens come up more often than they occur, as in word2vec.
const FREQUENCY_POWER: f32 = 0.75;
const FEWEST_SAMPLES: usize = 1024;
const STREAM: u64 = u64::from_le_bytes(*b"sampler ");

/// Draws a sample of the vocabulary for each step. Frequent tokens are in every one, and each of
/// the others comes at even intervals.
pub struct Sampler {
    rates: Arc<[f32]>,
    /// Where in its interval each token stands at step 0.
    phases: Vec<f64>,
}

impl Sampler {
    /// A number of samples whose matmuls cost about a sixth of the encoder's, if that is at most
    /// half the vocabulary.
    pub fn worthwhile_samples(config: &Config) -> Option<usize> {
        let samples = config.non_embedding_parameters() / (2 * config.hidden_size);
        Some(samples.max(FEWEST_SAMPLES)).filter(|samples| 2 * samples <= config.vocab_size)
    }

    /// A step has `samples` tokens on average. Ids past the end of `log_frequencies` count as the
    /// rarest.
    pub fn new(log_frequencies: &[f32], vocab_size: usize, samples: usize, seed: u64) -> Self {
        let mut weights =
            Vec::from_iter(log_frequencies.iter().map(|log| (FREQUENCY_POWER * log).exp()));
        let rarest = weights.iter().copied().fold(1.0, f32::min);
        weights.resize(vocab_size, rarest);
        let rates = |factor: f32| weights.iter().map(move |weight| (factor * weight).min(1.0));
        // The sum of the rates grows with the factor, so halving its range finds it.
        let mut range = 0.0..2.0 / rarest;
        for _ in 0..64 {
            let middle = f32::midpoint(range.start, range.end);
            let is_too_few = rates(middle).map(f64::from).sum::<f64>() < samples as f64;
            range = if is_too_few { middle..range.end } else { range.start..middle };
        }
        let mut random = Random::new(&[seed, STREAM]);
        let phases = weights.iter().map(|_| random.unit()).collect();
        Self { rates: rates(range.end).collect(), phases }
    }

    /// The sample of this step.
    pub fn draw(&self, step: u64) -> Sample {
        let is_due = |&id: &u32| {
            let rate = f64::from(self.rates[id as usize]);
            (self.phases[id as usize] + step as f64 * rate).fract() < rate
        };
        let ids = (0..self.rates.len() as u32).filter(is_due).collect();
        Sample { ids, rates: self.rates.clone() }
    }
}

#[test]
fn each_token_comes_as_often_as_its_rate_says_and_the_rates_add_up() {
    let zipf = Vec::from_iter((1..=500).map(|rank| -(7.0 * rank as f32).ln()));
    let sampler = Sampler::new(&zipf, 600, 100, 1);
    let mut counts = vec![0.0; 600];
    for step in 0..1000 {
        sampler.draw(step).ids.iter().for_each(|&id| counts[id as usize] += 1.0_f32);
    }
    assert!((sampler.rates.iter().sum::<f32>() - 100.0).abs() < 0.01);
    assert!(sampler.rates[0] == 1.0 && sampler.rates[599] == sampler.rates[499]);
    for (count, rate) in counts.iter().zip(&*sampler.rates) {
        assert!((count - 1000.0 * rate).abs() <= 1.0, "{count} at a rate of {rate}");
    }
    assert_eq!(Sampler::new(&zipf, 600, 600, 1).draw(7).ids.len(), 600);
}
