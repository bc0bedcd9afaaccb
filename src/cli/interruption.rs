//! Lets a command clean up on Ctrl-C.

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::util::CancelToken;

/// The first Ctrl-C or SIGTERM cancels the token. One that arrives after that ends the program.
pub fn interruption() -> CancelToken {
    let token = CancelToken::default();
    for signal in [SIGINT, SIGTERM] {
        // These fail only for signals that cannot be caught.
        let _ = signal_hook::flag::register_conditional_default(signal, token.flag());
        let _ = signal_hook::flag::register(signal, token.flag());
    }
    token
}
