"""Plans and executes three transforms through rocFFT's C interface."""
import ctypes as c

hip, fft = c.CDLL("libamdhip64.so.7"), c.CDLL("librocfft.so.0")
IN_PLACE = COMPLEX_FORWARD = SINGLE = 0
data = c.c_void_p()
assert fft.rocfft_setup() == 0 and hip.hipMalloc(c.byref(data), c.c_size_t(1 << 20)) == 0
for length in (105, 360, 1000):
    plan, one = c.c_void_p(), c.c_size_t(1)
    lengths = c.byref(c.c_size_t(length))
    assert fft.rocfft_plan_create(c.byref(plan), IN_PLACE, COMPLEX_FORWARD, SINGLE, one, lengths, one, None) == 0
    assert fft.rocfft_execute(plan, c.byref(data), None, None) == 0
fft.rocfft_cleanup()
