// Stands in for <stddef.h> and <cstddef>, and the C headers whose device side is built in.
#pragma once
typedef __PTRDIFF_TYPE__ ptrdiff_t;
namespace std { using ::ptrdiff_t; }
#ifndef NULL
#define NULL __null
#endif
#define offsetof(type, member) __builtin_offsetof(type, member)
