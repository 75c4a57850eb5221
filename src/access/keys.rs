//! Under which keys a credential is found: garo's, or those of Actions Runner Controller (ARC).
//!
//! ARC's `github_app_installation_id` is not read. An App has one installation for each owner, which is looked up.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

use crate::{
    github::{APP_ID_KEY, APP_KEY_KEY, Credential, TOKEN_KEY},
    problem::{Problem, Reason, some_of},
};

/// Each pair has this operator's key first, and then ARC's.
const APP_ID: [&str; 2] = [APP_ID_KEY, "github_app_id"];
const APP_KEY: [&str; 2] = [APP_KEY_KEY, "github_app_private_key"];
const TOKEN: [&str; 2] = [TOKEN_KEY, "github_token"];

/// Every file or variable that can hold a part of the operator's credential.
pub const KEYS: [&str; 6] = [APP_ID[0], APP_ID[1], APP_KEY[0], APP_KEY[1], TOKEN[0], TOKEN[1]];

/// Files or variables, by name.
pub type Values = BTreeMap<String, Vec<u8>>;

/// A value, and the key that it was found under.
type Entry<'a> = (&'a str, &'a [u8]);

/// The token under `token_key` of a pool's Secret, or else its App.
pub(super) fn pool_credential(
    secret: &str,
    data: &BTreeMap<String, ByteString>,
    token_key: Option<&str>,
) -> Result<Credential, Problem> {
    let entry = |keys: &[&str]| {
        let found = keys.iter().find_map(|key| data.get_key_value(*key));
        found.map(|(key, value)| (key.as_str(), value.0.as_slice())).ok_or_else(|| {
            let wanted = keys.join(" or ");
            let present = if data.is_empty() { "none".into() } else { some_of(data.keys()) };
            Reason::CredentialMalformed
                .because(format!("Secret {secret} has no key {wanted}; its keys are: {present}. Add the key."))
        })
    };
    match token_key {
        Some(key) => token(&format!("Secret {secret}, key {key}"), entry(&[key])?.1),
        None => app(&format!("Secret {secret}"), entry(&APP_ID)?, entry(&APP_KEY)?),
    }
}

/// For each part a file wins over a variable, and then an App over a token.
pub fn operator_credential(files: &Values, variables: &Values) -> Result<Credential, Problem> {
    const PLACE: &str = "The operator's credential";
    let files = parts(files);
    let variables = parts(variables);
    match std::array::from_fn(|part| files[part].or(variables[part])) {
        [None, None, None] => Err(Reason::NoCredential.because(
            "The pool names no credential, and the operator has none. Set tokenRef or appRef, or give the operator a \
             GitHub App or a token.",
        )),
        [None, None, Some((_, value))] => token(PLACE, value),
        [id, key, _] => app(PLACE, id.unwrap_or((APP_ID_KEY, &[])), key.unwrap_or((APP_KEY_KEY, &[]))),
    }
}

/// The App's id, its key and the token. A blank value counts as none.
fn parts(values: &Values) -> [Option<Entry<'_>>; 3] {
    let entry = |key: &'static str| {
        values.get(key).filter(|value| !value.trim_ascii().is_empty()).map(|value| (key, value.as_slice()))
    };
    // A token that was added to ARC's Secret for this operator is meant to be used.
    let is_ours_alone = entry(TOKEN_KEY).is_some() && entry(APP_ID_KEY).is_none();
    [APP_ID, APP_KEY, TOKEN].map(|[ours, arcs]| entry(ours).or(entry(arcs).filter(|_| !is_ours_alone)))
}

fn token(place: &str, value: &[u8]) -> Result<Credential, Problem> {
    Credential::token(value).map_err(|error| malformed(place, &error.to_string()))
}

fn app(place: &str, (id_key, id): Entry, (pem_key, pem): Entry) -> Result<Credential, Problem> {
    // The error names our keys, and the user has to correct the ones that are there.
    Credential::app(id, pem)
        .map_err(|error| malformed(place, &error.to_string().replace(APP_ID_KEY, id_key).replace(APP_KEY_KEY, pem_key)))
}

fn malformed(place: &str, why: &str) -> Problem {
    Reason::CredentialMalformed.because(format!("{place}: {why}. Correct it; it is read again by itself."))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With values that are no credential, the error tells which key was chosen.
    fn complaint(files: &[(&str, &str)], variables: &[(&str, &str)]) -> String {
        let values = |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        operator_credential(&values(files), &values(variables)).unwrap_err().message
    }

    #[test]
    fn our_keys_win_over_arcs_and_files_over_variables() {
        let ours = (APP_ID_KEY, "not an id");
        let arcs = ("github_app_id", "not an id");
        let our_token = (TOKEN_KEY, "not a token");
        let arcs_token = ("github_token", "not a token");
        for (said, expected) in [
            (complaint(&[arcs], &[]), "github_app_id is neither"),
            (complaint(&[], &[arcs]), "github_app_id is neither"),
            (complaint(&[arcs, ours], &[]), "GITHUB_APP_INTEGRATION_ID is neither"),
            (complaint(&[arcs, (APP_ID_KEY, "\n")], &[]), "github_app_id is neither"),
            (complaint(&[arcs], &[ours]), "github_app_id is neither"),
            (complaint(&[arcs], &[our_token]), "github_app_id is neither"),
            (complaint(&[arcs, arcs_token], &[]), "github_app_id is neither"),
            (complaint(&[arcs, our_token], &[]), "that no token has"),
            (complaint(&[arcs_token], &[]), "that no token has"),
            (complaint(&[("github_app_private_key", "x")], &[(APP_ID_KEY, "1")]), "github_app_private_key is not"),
            (complaint(&[("github_app_installation_id", "1")], &[]), "the operator has none"),
        ] {
            assert!(said.contains(expected), "{expected:?} is not in {said:?}");
        }
    }

    #[test]
    fn a_pools_secret_is_told_both_names_of_a_missing_key_and_the_real_name_of_a_bad_one() {
        let complaint = |keys: &[&str]| {
            let data = keys.iter().map(|&key| (key.into(), ByteString("1".into()))).collect();
            pool_credential("arc", &data, None).unwrap_err().message
        };
        assert!(complaint(&["github_token"]).contains("no key GITHUB_APP_INTEGRATION_ID or github_app_id;"));
        assert!(complaint(&["github_app_id", "github_app_private_key"]).contains("arc: github_app_private_key is not"));
    }
}
