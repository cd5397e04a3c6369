//! The certificates by which Typha and the agents know each other. Without them anybody who reaches
//! Typha's port can read every pod and policy.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use crate::datastore::Validity;
use crate::secret::Secret;

pub const SERVER: &str = "typha-server";
pub const CLIENT: &str = "typha-client";
const AUTHORITY: &str = "typha-ca";

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFE_IN_DAYS: i32 = 2 * 365;
/// So the authority is never replaced, which would part the agents from Typha for a while.
const AUTHORITY_LIFE_IN_DAYS: i32 = 100 * 365;
const RENEWED_DAYS_BEFORE: i32 = 180;

/// As PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub certificate: String,
    pub key: Secret,
    /// The certificate of its issuer.
    pub ca: String,
}

fn params(name: &str, days: i32, now: Timestamp) -> CertificateParams {
    let date = |from_now: i32| {
        let time = now.saturating_add(DAY * from_now).unwrap_or(now);
        let date = TimeZone::UTC.to_datetime(time).date();
        rcgen::date_time_ymd(
            date.year().into(),
            date.month().cast_unsigned(),
            date.day().cast_unsigned(),
        )
    };
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    // From yesterday, for machines whose clocks are behind.
    (params.not_before, params.not_after) = (date(-1), date(days));
    params
}

fn authority_params(now: Timestamp) -> CertificateParams {
    let mut params = params(AUTHORITY, AUTHORITY_LIFE_IN_DAYS, now);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

impl Identity {
    fn is_good(&self, now: Timestamp) -> bool {
        let lasts =
            |validity: Validity| validity.until.duration_since(now) > DAY * RENEWED_DAYS_BEFORE;
        KeyPair::from_pem(self.key.expose()).is_ok()
            && Validity::of(&self.certificate).is_some_and(lasts)
    }

    /// `present` if it is good, and else a new one.
    pub fn authority(present: Option<Self>, now: Timestamp) -> Result<Self, rcgen::Error> {
        if let Some(good) = present.filter(|present| present.is_good(now)) {
            return Ok(good);
        }
        let key = KeyPair::generate()?;
        let certificate = authority_params(now).self_signed(&key)?.pem();
        Ok(Self {
            ca: certificate.clone(),
            certificate,
            key: Secret::new(key.serialize_pem()),
        })
    }

    /// `present` if it is good and is this authority's, and else a new one.
    pub fn issue(
        &self,
        name: &str,
        present: Option<Self>,
        now: Timestamp,
    ) -> Result<Self, rcgen::Error> {
        if let Some(good) =
            present.filter(|present| present.is_good(now) && present.ca == self.certificate)
        {
            return Ok(good);
        }
        let issuer = Issuer::new(authority_params(now), KeyPair::from_pem(self.key.expose())?);
        let (mut params, key) = (params(name, LIFE_IN_DAYS, now), KeyPair::generate()?);
        params.extended_key_usages = vec![match name {
            SERVER => ExtendedKeyUsagePurpose::ServerAuth,
            _ => ExtendedKeyUsagePurpose::ClientAuth,
        }];
        Ok(Self {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: Secret::new(key.serialize_pem()),
            ca: self.certificate.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_kept_until_it_is_near_its_end_or_not_the_authoritys() {
        let now: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
        let authority = Identity::authority(None, now).unwrap();
        let first = authority.issue(SERVER, None, now).unwrap();
        let is_kept = |authority: &Identity, present: &Identity, days| {
            let later = authority.issue(SERVER, Some(present.clone()), now + DAY * days);
            later.unwrap() == *present
        };
        assert!(is_kept(&authority, &first, 549));
        assert!(!is_kept(&authority, &first, 551));
        assert!(!is_kept(
            &Identity::authority(None, now).unwrap(),
            &first,
            0
        ));
        let key = Secret::new("garbled");
        assert!(!is_kept(&authority, &Identity { key, ..first }, 0));
    }
}
