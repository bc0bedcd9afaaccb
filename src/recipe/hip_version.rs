//! The options of a hiprtc compile that depend on HIP's release.

use crate::job::HipVersion;
use crate::util::Text;

const VERSION_OPTION: &str = "--hip-version=";
/// From this major version on, hiprtc leaves the language standard to clang.
const DROPS_CXX14: u64 = 7;

/// HIP's version as MIOpen's kernels test it.
pub fn flat(hip: HipVersion) -> u64 {
    (hip.major * 1_000 + hip.minor) * 1_000_000 + hip.patch
}

/// The release of the hiprtc that gave these options.
pub fn named_in<'a>(mut options: impl Iterator<Item = &'a Text>) -> Option<HipVersion> {
    HipVersion::within(&options.find(|it| it.starts_with(VERSION_OPTION.as_bytes()))?.lossy())
}

/// The options as that release's hiprtc and MIOpen would give them. The program's own stay.
pub fn for_release(options: &[Text], hip: HipVersion) -> Vec<Text> {
    let mut options = options.to_vec();
    let position = |options: &[Text], start: &str| {
        options.iter().position(|it| it.starts_with(start.as_bytes()))
    };
    let versions = [
        (VERSION_OPTION, hip.to_string()),
        ("-DHIP_VERSION_MAJOR=", hip.major.to_string()),
        ("-DHIP_VERSION_MINOR=", hip.minor.to_string()),
        ("-DHIP_VERSION_PATCH=", hip.patch.to_string()),
        ("-DHIP_PACKAGE_VERSION_FLAT=", flat(hip).to_string()),
    ];
    for (start, value) in versions {
        if let Some(at) = position(&options, start) {
            options[at] = format!("{start}{value}").into();
        }
    }
    // Every hiprtc has its own standard between its version and -nogpuinc.
    let [version, patch, end] =
        [VERSION_OPTION, "-DHIP_VERSION_PATCH=", "-nogpuinc"].map(|it| position(&options, it));
    if let (Some(version), Some(patch), Some(end)) = (version, patch, end)
        && version < patch
        && patch < end
    {
        match position(&options[patch..end], "-std=") {
            Some(at) if hip.major >= DROPS_CXX14 => _ = options.remove(patch + at),
            None if hip.major < DROPS_CXX14 => options.insert(patch + 1, "-std=c++14".into()),
            _ => {}
        }
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hiprtcs_own_standard_follows_the_release_and_the_programs_stays() {
        let of = |major: u64, standard: &str| {
            Text::words(&format!(
                "-O3 --hip-version={major}.1.2 -DHIP_VERSION_MAJOR={major} -DHIP_VERSION_MINOR=1 \
                 -DHIP_VERSION_PATCH=2 {standard} -nogpuinc -std=c++14 -DHIP_PACKAGE_VERSION_FLAT={major}001000002"
            ))
        };
        let release = |major| HipVersion { major, minor: 1, patch: 2 };
        let (six, seven) = (of(6, "-std=c++14"), of(7, ""));
        assert_eq!(for_release(&six, release(7)), seven);
        assert_eq!(for_release(&seven, release(6)), six);
        assert_eq!(named_in(six.iter()), Some(release(6)));
    }
}
