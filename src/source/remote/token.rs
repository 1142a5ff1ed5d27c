//! The access token that authorizes requests to the hub.

use url::Origin;

/// A secret, and the one origin that may see it.
#[derive(Clone)]
pub struct AccessToken {
    pub(super) origin: Origin,
    pub(super) secret: String,
}
