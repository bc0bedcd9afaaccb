//! Runs convolutions through MIOpen's public C interface, as a framework would. This is a process of
//! its own, which is captured like any other program.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_void};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::miopen::{Convolution, DataType, Search, Solution};

pub const ARGUMENT: &str = "--capture-driver";
pub const PROBLEMS_FILE: &str = "problems";
/// A line for the library and then one for each problem: empty, or why it failed.
pub const RESULTS_FILE: &str = "results";

/// Every argument that we pass is a pointer or an integer.
type Word = usize;
const MAX_ARGUMENTS: usize = 14;
type Function = unsafe extern "C" fn(
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
    Word,
) -> i32;

const MIOPEN_FLOAT: Word = 1;
const MIOPEN_INT32: Word = 2;
const MIOPEN_FIND_MODE_NORMAL: Word = 1;
const MIOPEN_TUNING_POLICY_NONE: u32 = 1;
const MIOPEN_ATTRIBUTE_MATH_TYPE: Word = 3;
const MAX_SOLUTIONS: usize = 64;
static ONE: f32 = 1.0;
static ZERO: f32 = 0.0;

/// `miopenConvAlgoPerf_t`.
#[derive(Default)]
#[repr(C)]
struct Algorithm {
    id: u32,
    time: f32,
    workspace_size: usize,
}

/// `miopenConvSolution_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct SolutionInfo {
    time: f32,
    workspace_size: usize,
    id: u64,
    algorithm: u32,
}

#[derive(Clone, Copy)]
struct Tensor {
    descriptor: Word,
    data: Word,
}

/// The three passes take the same arguments, with the tensors in different places.
struct Pass {
    name: &'static str,
    /// The inputs as the queries and immediate mode take them.
    queried: [Tensor; 2],
    /// The inputs as Find and the algorithm take them.
    run: [Tensor; 2],
    output: Tensor,
}

struct Library {
    library: *mut c_void,
    handle: Word,
    /// Freed after each problem.
    buffers: Vec<Word>,
}

pub fn serve(library: &OsStr, work: &Path) -> ! {
    let problems: Vec<Convolution> =
        serde_json::from_slice(&fs::read(work.join(PROBLEMS_FILE)).expect("we wrote it"))
            .expect("we wrote it");
    let mut results = File::create(work.join(RESULTS_FILE)).expect("the directory is ours");
    let mut report =
        |failure: Option<&String>| _ = writeln!(results, "{}", failure.map_or("", |it| it));
    let library = Library::open(library);
    report(library.as_ref().err());
    if let Ok(mut library) = library {
        for problem in &problems {
            let set_policy = |library: &Library, policy: u32| {
                if problem.tuning_policy != 0 {
                    let _ =
                        library.call("miopenSetTuningPolicy", &[library.handle, policy as Word]);
                }
            };
            set_policy(&library, problem.tuning_policy);
            report(library.convolve(problem).as_ref().err());
            set_policy(&library, MIOPEN_TUNING_POLICY_NONE);
            for buffer in std::mem::take(&mut library.buffers) {
                let _ = library.call("hipFree", &[buffer]);
            }
        }
        let _ = library.call("miopenDestroy", &[library.handle]);
    }
    std::process::exit(0)
}

fn address<T: ?Sized>(value: *const T) -> Word {
    value.cast::<()>().expose_provenance()
}

impl Library {
    fn open(path: &OsStr) -> Result<Self, String> {
        let path = CString::new(path.as_encoded_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: running the library's code is this process's purpose. A failure leaves a message.
        let library = unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL);
            if library.is_null() {
                return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
            }
            library
        };
        let unopened = Self { library, handle: 0, buffers: Vec::new() };
        Ok(Self { handle: unopened.create("miopenCreate")?, ..unopened })
    }

    fn call(&self, name: &str, arguments: &[Word]) -> Result<(), String> {
        let symbol = CString::new(name).expect("a name has no NUL");
        let word = |index| arguments.get(index).copied().unwrap_or(0);
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n]: [Word; MAX_ARGUMENTS] =
            std::array::from_fn(word);
        // SAFETY: each caller passes the arguments of `miopen.h`. On x86-64, surplus ones do no harm.
        let status = unsafe {
            let function: Option<Function> =
                std::mem::transmute(libc::dlsym(self.library, symbol.as_ptr()));
            function.ok_or(format!("it has no {name}"))?(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
        };
        if status == 0 { Ok(()) } else { Err(format!("{name} returns {status}")) }
    }

    fn create(&self, name: &str) -> Result<Word, String> {
        let mut created: Word = 0;
        self.call(name, &[address(&raw mut created)]).map(|()| created)
    }

    fn allocate(&mut self, size: usize) -> Result<Word, String> {
        let mut buffer: Word = 0;
        self.call("hipMalloc", &[address(&raw mut buffer), size])?;
        self.buffers.push(buffer);
        Ok(buffer)
    }

    fn tensor(
        &mut self,
        data_type: Word,
        lengths: &[i32],
        is_channels_last: bool,
    ) -> Result<Tensor, String> {
        let mut order = Vec::from_iter(0..lengths.len());
        if is_channels_last {
            order[1..].rotate_left(1);
        }
        let too_large = || "a tensor is empty or too large".to_owned();
        let mut strides = vec![0_i32; lengths.len()];
        let mut count = 1_usize;
        for axis in order.into_iter().rev() {
            strides[axis] = count.try_into().map_err(|_| too_large())?;
            count *= usize::try_from(lengths[axis]).map_err(|_| too_large())?;
        }
        let descriptor = self.create("miopenCreateTensorDescriptor")?;
        let arguments =
            [descriptor, data_type, lengths.len(), address(lengths), address(&*strides)];
        self.call("miopenSetTensorDescriptor", &arguments)?;
        Ok(Tensor { descriptor, data: self.allocate(count.saturating_mul(size_of::<f32>()))? })
    }

    fn descriptor(&self, problem: &Convolution) -> Result<Word, String> {
        let descriptor = self.create("miopenCreateConvolutionDescriptor")?;
        let Convolution { pads, strides, dilations, output_pads, is_transposed, .. } = problem;
        let [pads, strides, dilations, output_pads] =
            [pads, strides, dilations, output_pads].map(|it| address(&**it));
        let rank = problem.input.len();
        let mode = Word::from(*is_transposed);
        self.call(
            "miopenInitConvolutionNdDescriptor",
            &[descriptor, rank, pads, strides, dilations, mode],
        )?;
        self.call("miopenSetConvolutionGroupCount", &[descriptor, problem.groups as Word])?;
        if *is_transposed {
            self.call("miopenSetTransposeConvNdOutputPadding", &[descriptor, rank, output_pads])?;
        }
        // An older MIOpen lacks these settings, and so no program can choose them.
        if problem.math_type != 0 {
            let arguments = [descriptor, MIOPEN_ATTRIBUTE_MATH_TYPE, problem.math_type as Word];
            let _ = self.call("miopenSetConvolutionAttribute", &arguments);
        }
        if problem.search == Search::Benchmark {
            let _ =
                self.call("miopenSetConvolutionFindMode", &[descriptor, MIOPEN_FIND_MODE_NORMAL]);
        }
        Ok(descriptor)
    }

    fn convolve(&mut self, problem: &Convolution) -> Result<(), String> {
        let Convolution { batch, in_channels, out_channels, groups, is_channels_last, .. } =
            *problem;
        let (data_type, output_type) = match problem.data_type {
            DataType::Half => (0, 0),
            DataType::Float => (MIOPEN_FLOAT, MIOPEN_FLOAT),
            DataType::Int8 => (3, MIOPEN_INT32),
            DataType::BFloat16 => (5, 5),
        };
        let lengths = |first: [u32; 2], rest: &[u32]| {
            Vec::from_iter(first.iter().chain(rest).map(|it| *it as i32))
        };
        let [outer, inner] = if problem.is_transposed {
            [in_channels, out_channels]
        } else {
            [out_channels, in_channels]
        };
        let x_lengths = lengths([batch, in_channels], &problem.input);
        let w_lengths = lengths([outer, inner / groups], &problem.filter);
        let x = self.tensor(data_type, &x_lengths, is_channels_last[0])?;
        let w = self.tensor(data_type, &w_lengths, is_channels_last[1])?;
        let convolution = self.descriptor(problem)?;
        let mut output = vec![0_i32; 2 + problem.input.len()];
        let mut rank = output.len() as i32;
        let arguments = [
            convolution,
            x.descriptor,
            w.descriptor,
            address(&raw mut rank),
            address(output.as_mut_ptr()),
        ];
        self.call("miopenGetConvolutionNdForwardOutputDim", &arguments)?;
        let y = self.tensor(output_type, &output, is_channels_last[2])?;

        let passes = [
            Pass { name: "Forward", queried: [w, x], run: [x, w], output: y },
            Pass { name: "BackwardData", queried: [y, w], run: [y, w], output: x },
            Pass { name: "BackwardWeights", queried: [y, x], run: [y, x], output: w },
        ];
        for (pass, _) in passes.iter().zip(problem.passes).filter(|(_, is_wanted)| *is_wanted) {
            match problem.solution {
                None => self.find(pass, convolution, problem.search != Search::None)?,
                Some(named) => self.immediate(pass, convolution, named)?,
            }
        }
        if problem.has_bias {
            let bias = self.tensor(
                data_type,
                &lengths([1, out_channels], &vec![1; problem.input.len()]),
                false,
            )?;
            let [forward, backward @ ..] = problem.passes;
            for (name, from, to, is_wanted) in
                [("Forward", bias, y, forward), ("Backward", y, bias, backward.contains(&true))]
            {
                let arguments = [
                    self.handle,
                    address(&ONE),
                    from.descriptor,
                    from.data,
                    address(&ZERO),
                    to.descriptor,
                    to.data,
                ];
                is_wanted
                    .then(|| self.call(&format!("miopenConvolution{name}Bias"), &arguments))
                    .transpose()?;
            }
        }
        Ok(())
    }

    fn query(
        &self,
        pass: &Pass,
        convolution: Word,
        what: &str,
        rest: &[Word],
    ) -> Result<(), String> {
        let [one, other] = pass.queried.map(|tensor| tensor.descriptor);
        let start = [self.handle, one, other, convolution, pass.output.descriptor];
        self.call(&format!("miopenConvolution{}{what}", pass.name), &[&start, rest].concat())
    }

    #[rustfmt::skip]
    fn find(&mut self, pass: &Pass, convolution: Word, is_exhaustive: bool) -> Result<(), String> {
        let Pass { name, run: [one, other], output, .. } = *pass;
        let mut size = 0_usize;
        self.query(pass, convolution, "GetWorkSpaceSize", &[address(&raw mut size)])?;
        let workspace = self.allocate(size)?;
        let (mut count, mut best) = (0_i32, Algorithm::default());
        self.call(&format!("miopenFindConvolution{name}Algorithm"), &[
            self.handle, one.descriptor, one.data, other.descriptor, other.data, convolution, output.descriptor,
            output.data, 1, address(&raw mut count), address(&raw mut best), workspace, size, is_exhaustive.into(),
        ])?;
        self.call(&format!("miopenConvolution{name}"), &[
            self.handle, address(&ONE), one.descriptor, one.data, other.descriptor, other.data, convolution,
            best.id as Word, address(&ZERO), output.descriptor, output.data, workspace, size,
        ])
    }

    /// A line's solution was the best on the GPU that logged it, and may not apply to this one.
    fn immediate(
        &mut self,
        pass: &Pass,
        convolution: Word,
        wanted: Solution,
    ) -> Result<(), String> {
        let (mut count, mut found) = (0_usize, [SolutionInfo::default(); MAX_SOLUTIONS]);
        let room = if wanted == Solution::Named { MAX_SOLUTIONS } else { 1 };
        let arguments = [room, address(&raw mut count), address(&raw mut found)];
        self.query(pass, convolution, "GetSolution", &arguments)?;
        let others = match wanted {
            Solution::Id(id) => vec![id],
            Solution::Named => found.iter().take(count).map(|it| it.id).collect(),
        };
        for id in others.into_iter().filter(|id| *id != 0 && *id != found[0].id) {
            let _ = self.run_solution(pass, convolution, id as Word);
        }
        self.run_solution(pass, convolution, found[0].id as Word)
    }

    #[rustfmt::skip]
    fn run_solution(&mut self, pass: &Pass, convolution: Word, id: Word) -> Result<(), String> {
        let Pass { name, queried: [one, other], output, .. } = *pass;
        let mut size = 0_usize;
        self.query(pass, convolution, "GetSolutionWorkspaceSize", &[id, address(&raw mut size)])?;
        let workspace = self.allocate(size)?;
        self.call(&format!("miopenConvolution{name}Immediate"), &[
            self.handle, one.descriptor, one.data, other.descriptor, other.data, convolution, output.descriptor,
            output.data, workspace, size, id,
        ])
    }
}
