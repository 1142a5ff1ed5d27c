//! Files that earlier releases wrote.

use crate::support::{Case, names_in, samples, tenzr};

#[test]
fn packed_exports_of_the_first_release_read_as_their_own_libraries_read_the_originals() {
    let folder = samples().join("released/0.1.0");
    let names = names_in(&folder);
    let schemes: Vec<&str> = names.iter().filter_map(|name| name.strip_suffix(".safetensors")).collect();
    assert_eq!(schemes.len(), 6);
    for scheme in schemes {
        let export = folder.join(format!("{scheme}.safetensors"));
        for (name, wanted) in Case::named(&format!("packed/{scheme}")).expected() {
            tenzr!("export", export, "-t", name).array().assert_matches(&wanted, 1e-6, name);
        }
    }
}

#[test]
fn a_capped_matrix_of_the_first_release_is_held_against_its_corner() {
    let corner = samples().join("released/0.1.0/awq-corner.txt");
    let report = tenzr!("diff", Case::named("packed/awq").path, corner).json(0);
    assert_eq!(report["tensors"][0]["status"], "equal");
    assert_eq!(report["tensors"][0]["elements"], 3 * 4);
}
