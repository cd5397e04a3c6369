//! How long certificates last.

use jiff::{SignedDuration, Timestamp};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::time::Time;

use super::{Access, tls};

const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub subject: &'static str,
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    /// That of the first certificate. `None` if it is unreadable.
    pub fn of(pem: &str) -> Option<Self> {
        validities(pem, "the certificate").next()
    }

    /// In its last month; or, for one that is renewed often, in the last quarter of its life.
    pub fn is_near_end(&self, now: Timestamp) -> bool {
        self.until.duration_since(now) < NOTICE.min(self.until.duration_since(self.from) / 4)
    }
}

fn validities(pem: &str, subject: &'static str) -> impl Iterator<Item = Validity> {
    let instant = |time: Time| {
        Timestamp::from_second(time.to_unix_duration().as_secs().try_into().ok()?).ok()
    };
    let all = tls::certificates(pem, subject).unwrap_or_default();
    all.into_iter().filter_map(move |der| {
        let validity = *Certificate::from_der(&der)
            .ok()?
            .tbs_certificate()
            .validity();
        Some(Validity {
            subject,
            from: instant(validity.not_before)?,
            until: instant(validity.not_after)?,
        })
    })
}

impl Access {
    /// The dates of the client certificate or the CA, whichever ends first. `None` if unreadable.
    pub fn validity(&self) -> Option<Validity> {
        let client = validities(&self.certificate, "the etcd client certificate").next();
        // A bundle can still hold the CA that a newer one replaces.
        let ca =
            validities(&self.ca, "etcd's CA certificate").max_by_key(|validity| validity.until);
        client
            .into_iter()
            .chain(ca)
            .min_by_key(|validity| validity.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_lived_certificate_gets_shorter_notice() {
        let day = |number: i64| Timestamp::from_second(number * 86_400).unwrap();
        let is_near = |lifetime, today| {
            Validity {
                subject: "",
                from: day(0),
                until: day(lifetime),
            }
            .is_near_end(day(today))
        };
        assert_eq!([is_near(365, 334), is_near(365, 336)], [false, true]);
        assert_eq!([is_near(8, 5), is_near(8, 7)], [false, true]);
    }
}
