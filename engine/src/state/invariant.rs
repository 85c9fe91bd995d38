//! What must hold unless the engine has a bug.

pub(crate) trait Invariant {
    /// For a look-up that cannot fail. If it does, a test or a simulation stops. In an application's
    /// process the fault is logged, and the caller skips what it was about to do.
    fn asserted(self) -> Self;
}

impl<T> Invariant for Option<T> {
    #[inline]
    #[track_caller]
    fn asserted(self) -> Self {
        if self.is_none() {
            let at = std::panic::Location::caller();
            assert!(self.is_some() || !cfg!(feature = "simulation"), "an invariant broke at {at}");
            tracing::error!(%at, "an invariant of the engine is broken");
        }
        self
    }
}
