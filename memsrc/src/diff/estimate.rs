//! Figures with their sampling variance, and intervals for the difference of two.

use crate::profile::{Counts, Latency};

/// The chance, over a whole comparison, that noise alone is reported as a change.
pub const FALSE_ALARMS: f64 = 0.05;
/// With fewer samples on either side, a figure is not compared.
pub const FEWEST_SAMPLES: u64 = 30;

#[derive(Clone, Copy, Debug)]
pub enum Estimate {
    /// `part` of `whole`, each as its sum of periods and its sum of their squares.
    Share { part: Weights, whole: Weights },
    /// `variance` is that of one observation, and there are as good as `size` of them.
    Mean { value: f64, variance: f64, size: f64 },
    /// A sum of periods, over `per`.
    Count { weights: Weights, per: f64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Weights {
    pub sum: f64,
    pub squares: f64,
}

impl Weights {
    pub fn of(counts: &Counts) -> Self {
        Self { sum: counts.accesses as f64, squares: counts.period_squares }
    }

    /// The period of the sample that a random access belongs to.
    pub fn typical(self) -> f64 {
        self.squares / self.sum
    }
}

impl Estimate {
    pub fn latency(latency: &Latency) -> Option<Self> {
        let (value, size) = (latency.mean()?, latency.samples() as f64);
        Some(Self::Mean { value, variance: variance(latency), size })
    }

    /// The wait of `levels` over their accesses.
    pub fn wait_per_access<'a>(
        levels: &(impl Iterator<Item = &'a Counts> + Clone),
    ) -> Option<Self> {
        let sum = |figure: &dyn Fn(&Counts) -> f64| levels.clone().map(figure).sum::<f64>();
        let (accesses, squares) =
            (sum(&|level| level.accesses as f64), sum(&|level| level.period_squares));
        let value = sum(&|level| level.wait as f64) / accesses;
        let spread = sum(&|level| {
            let (timed, mean) = match level.latency.mean().filter(|_| level.wait > 0) {
                Some(mean) => (level.latency.samples() as f64 / level.samples as f64, mean),
                None => (0.0, 0.0),
            };
            let of_timed =
                if timed > 0.0 { variance(&level.latency) + (mean - value).powi(2) } else { 0.0 };
            level.period_squares * (timed * of_timed + (1.0 - timed) * value.powi(2))
        });
        value.is_finite().then(|| Self::Mean {
            value,
            variance: spread / squares,
            size: accesses.powi(2) / squares,
        })
    }

    pub fn value(self) -> f64 {
        match self {
            Self::Share { part, whole } => part.sum / whole.sum,
            Self::Mean { value, .. } => value,
            Self::Count { weights, per } => weights.sum / per,
        }
    }

    /// The interval of `after - self`, at `z` standard errors.
    pub fn interval(self, after: Self, z: f64) -> [f64; 2] {
        let [(from, first), (to, second)] = [self.steadied(after, z), after.steadied(self, z)];
        let (centre, radius, change) =
            (to - from, z * (first + second).sqrt(), after.value() - self.value());
        [change.min(centre - radius), change.max(centre + radius)]
    }

    /// The value and its variance, made safe for few samples, which would seem too sure.
    fn steadied(self, other: Self, z: f64) -> (f64, f64) {
        // As many made-up samples on each side as Agresti and Caffo add at z = 2.
        let made_up = z * z / 4.0;
        match (self, other) {
            (Self::Share { part, whole }, _) => {
                let (sum, squares) = (made_up * whole.typical(), made_up * whole.typical().powi(2));
                let all = whole.sum + 2.0 * sum;
                let share = (part.sum + sum) / all;
                let (inside, outside) =
                    (part.squares + squares, (whole.squares - part.squares).max(0.0) + squares);
                (share, (inside * (1.0 - share).powi(2) + outside * share.powi(2)) / all.powi(2))
            }
            // Latency has a long tail, which the smaller side may not have met yet.
            (
                Self::Mean { value, variance, size },
                Self::Mean { variance: theirs, size: their_size, .. },
            ) => {
                let pooled = (variance * size + theirs * their_size) / (size + their_size);
                (value, variance.max(pooled) / size * (1.0 + 2.0 * made_up / size))
            }
            (Self::Count { weights, per }, _) => (
                self.value(),
                (weights.squares + made_up * weights.typical().powi(2)) / per.powi(2),
            ),
            (Self::Mean { value, .. }, _) => (value, f64::INFINITY),
        }
    }
}

/// As if the latencies of a bucket were spread evenly over it.
fn variance(latency: &Latency) -> f64 {
    let mean = latency.mean().unwrap_or_default();
    let squares = latency.buckets().iter().map(|&(bucket, samples)| {
        let middle = bucket.typical() as f64;
        let radius = middle - bucket.cycles().start as f64;
        samples as f64 * ((middle - mean).powi(2) + radius.powi(2) / 3.0)
    });
    squares.sum::<f64>() / latency.samples() as f64
}

/// How many standard errors each of `tests` intervals must span for all to hold at once.
pub fn standard_errors(tests: usize) -> f64 {
    let allowed = FALSE_ALARMS / tests.max(1) as f64;
    let (mut low, mut high) = (0.0, 40.0);
    for _ in 0..f64::MANTISSA_DIGITS {
        let z = f64::midpoint(low, high);
        *(if libm::erfc(z / std::f64::consts::SQRT_2) > allowed { &mut low } else { &mut high }) =
            z;
    }
    high
}
