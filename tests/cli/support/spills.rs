//! Kernels whose use of registers a macro decides.

use serde_json::Value;

use super::Ran;

/// `hot<float>` holds `N` values at once, and so loses occupancy at 100 and spills at 200. `calm` has
/// no use for `N`. It needs no HIP header.
pub const PRESSURE: &str = "template <class T> __attribute__((global)) void hot(volatile T *p) {
  T values[N];
  p += __builtin_amdgcn_workitem_id_x();
#pragma unroll
  for (int i = 0; i < N; i++) values[i] = *p;
#pragma unroll
  for (int i = 0; i < N; i++) *p = values[i];
}
template __attribute__((global)) void hot(volatile float *);
extern \"C\" __attribute__((global)) void calm(int *p) { *p = 1; }
";
pub const HOT: &str = "void hot<float>(float volatile*)";

impl Ran {
    /// Of `compare --json`: each row's verdict, and its kernel or else its source.
    pub fn verdicts(&self) -> Vec<String> {
        let line = |row: &Value| {
            let name = row["kernel"].as_str().or(row["source"].as_str()).unwrap();
            format!("{} {name}", row["verdict"].as_str().unwrap())
        };
        self.rows().iter().map(line).collect()
    }
}
