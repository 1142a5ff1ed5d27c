//! Which proxy a request goes through. The rules are those of the hub's own client.
//!
//! The HTTP library has others: it prefers `all_proxy` to the proxy for a scheme, and goes direct when it
//! does not understand a value.

use ureq::Proxy;
use url::Url;

use super::environment::first_set;
use crate::error::{Result, failure};

pub(super) fn proxy_for(url: &Url) -> Result<Option<Proxy>> {
    let names = match url.scheme() {
        "https" => ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        _ => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
    };
    let Some((name, address)) = first_set(&names) else { return Ok(None) };
    if let Some((_, exempt)) = first_set(&["no_proxy", "NO_PROXY"])
        && exempt.split(',').any(|pattern| exempts(pattern, url))
    {
        return Ok(None);
    }
    // Let the proxy resolve the host name, since a network that needs a proxy often cannot.
    let address = address.trim().replacen("socks5://", "socks5h://", 1);
    // The value is not quoted: it may hold a password.
    let invalid = |_| failure!("{name} is not the address of an HTTP or SOCKS proxy");
    Proxy::new(&address).map(Some).map_err(invalid)
}

/// Returns whether one item of `no_proxy` covers `url`. A name covers its subdomains, and `.name` only those.
fn exempts(pattern: &str, url: &Url) -> bool {
    let pattern = pattern.trim().to_lowercase();
    let pattern = match pattern.split_once("://") {
        Some((scheme, rest)) if scheme == url.scheme() || scheme == "all" => rest,
        _ => &pattern,
    };
    if pattern == "*" {
        return true;
    }
    let port = format!(":{}", url.port_or_known_default().unwrap_or(0));
    let name = pattern.strip_suffix(&port).unwrap_or(pattern).trim_start_matches('*');
    let host = url.host_str().unwrap_or_default();
    let Some(before) = host.trim_matches(['[', ']']).strip_suffix(name.trim_matches(['[', ']'])) else {
        return false;
    };
    !name.is_empty() && (before.is_empty() || before.ends_with('.') || name.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exemptions_are_those_of_httpx() {
        for (pattern, url, is_exempt) in [
            ("example.org", "https://example.org/m", true),
            (" Example.org", "https://cdn.example.org/m", true),
            ("example.org", "https://notexample.org/m", false),
            (".example.org", "https://example.org/m", false),
            (".example.org", "https://cdn.example.org/m", true),
            ("example.org:8080", "http://example.org:8080/m", true),
            ("example.org:8080", "http://example.org/m", false),
            ("http://example.org", "https://example.org/m", false),
            ("::1", "http://[::1]:9/m", true),
            ("*", "https://example.org/m", true),
            ("", "https://example.org/m", false),
        ] {
            assert_eq!(exempts(pattern, &Url::parse(url).unwrap()), is_exempt, "{pattern} for {url}");
        }
    }
}
