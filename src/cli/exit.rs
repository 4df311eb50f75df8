//! How a command has ended, which decides its exit code.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Clean,
    Fault,
    /// Its report says which flag each model needs.
    Unstarted,
}

impl Exit {
    pub fn fault_if(found: bool) -> Self {
        if found { Self::Fault } else { Self::Clean }
    }
}
