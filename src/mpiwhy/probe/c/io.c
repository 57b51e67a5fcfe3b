/* Reading, writing, opening, locking and formatting through libc, by the program itself. Inside libc,
   stdio reaches the kernel without any name that could be wrapped, so its own functions are timed. */
#include <stdarg.h>

#include "probe.h"

enum { IN_A_LANGUAGE = 2 }; /* for `is_in_libc`: in a call whose own requests to files are timed apart */

static inline bool is_watched(void) {
    struct thread_slot *slot = my_slot;
    return !(slot && (slot->call || slot->is_in_libc == 1)) && is_timing_here();
}

static inline int descriptor_of(FILE *stream) { return stream ? stream->_fileno : -1; }

/* `bytes` may use `result`. */
#define REQUEST(...) ANY_REQUEST(false, __VA_ARGS__)
#define ANY_REQUEST(is_text, type, request, descriptor, call, bytes)                       \
    int file = is_watched() ? file_behind(descriptor) : NO_FILE;                           \
    if (file == NO_FILE) return call;                                                      \
    struct own_call own = begin_own_call(FIRST_REQUEST + request, CALLER);                 \
    type result = call;                                                                    \
    uint64_t ns = end_own_call(own);                                                       \
    count_request(own.slot ? own.slot->timer : NULL, file, request, (int64_t)(bytes), ns, is_text); \
    return result

#define BY_DESCRIPTOR(name, request) \
    HOOK(ssize_t, name, (int descriptor, word b, word c, word d, word e), REQUEST(ssize_t, request, descriptor, real(descriptor, b, c, d, e), result))
BY_DESCRIPTOR(read, READ)
BY_DESCRIPTOR(__read_chk, READ)
BY_DESCRIPTOR(pread, READ)
BY_DESCRIPTOR(pread64, READ)
BY_DESCRIPTOR(readv, READ)
BY_DESCRIPTOR(preadv, READ)
BY_DESCRIPTOR(preadv64, READ)
BY_DESCRIPTOR(write, WRITE)
BY_DESCRIPTOR(pwrite, WRITE)
BY_DESCRIPTOR(pwrite64, WRITE)
BY_DESCRIPTOR(writev, WRITE)
BY_DESCRIPTOR(pwritev, WRITE)
BY_DESCRIPTOR(pwritev64, WRITE)
BY_DESCRIPTOR(fsync, SYNC)
BY_DESCRIPTOR(fdatasync, SYNC)
BY_DESCRIPTOR(flock, LOCK)
BY_DESCRIPTOR(lockf, LOCK)
BY_DESCRIPTOR(lockf64, LOCK)

enum { WAIT_FOR_OPEN_FILE_LOCK = 38 };
#define FCNTL(name)                                                                                            \
    HOOK(int, name, (int descriptor, int command, word argument),                                              \
         if (command != F_SETLKW && command != WAIT_FOR_OPEN_FILE_LOCK) return real(descriptor, command, argument); \
         REQUEST(int, LOCK, descriptor, real(descriptor, command, argument), 0))
FCNTL(fcntl)
FCNTL(fcntl64)

#define BY_ITEMS(name, request)                                              \
    HOOK(size_t, name, (word data, size_t size, size_t count, FILE *stream), \
         REQUEST(size_t, request, descriptor_of(size && count ? stream : NULL), real(data, size, count, stream), result * size))
BY_ITEMS(fread, READ)
BY_ITEMS(fread_unlocked, READ)
BY_ITEMS(fwrite, WRITE)
BY_ITEMS(fwrite_unlocked, WRITE)
HOOK(size_t, __fread_chk, (word data, size_t room, size_t size, size_t count, FILE *stream),
     REQUEST(size_t, READ, descriptor_of(size && count ? stream : NULL), real(data, room, size, count, stream), result * size))
HOOK(char *, fgets, (word line, int size, FILE *stream),
     REQUEST(char *, READ, descriptor_of(stream), real(line, size, stream), result ? strlen(result) : 0))
HOOK(char *, __fgets_chk, (word line, size_t room, int size, FILE *stream),
     REQUEST(char *, READ, descriptor_of(stream), real(line, room, size, stream), result ? strlen(result) : 0))
HOOK(ssize_t, getline, (word line, word size, FILE *stream), REQUEST(ssize_t, READ, descriptor_of(stream), real(line, size, stream), result))
HOOK(ssize_t, __getdelim, (word line, word size, int end, FILE *stream),
     REQUEST(ssize_t, READ, descriptor_of(stream), real(line, size, end, stream), result))
HOOK(int, fputs, (const char *text, FILE *stream), REQUEST(int, WRITE, descriptor_of(stream), real(text, stream), result < 0 ? 0 : strlen(text)))
HOOK(int, puts, (const char *text), REQUEST(int, WRITE, STDOUT_FILENO, real(text), result))
HOOK(int, fflush, (FILE *stream), REQUEST(int, SYNC, descriptor_of(stream), real(stream), 0))

/* ---- Opening and closing ---- */

#define OPENING(name, type, descriptor)                                      \
    HOOK(type, name, (word a, word b, word c, word d),                       \
         bool is_timed = is_watched();                                       \
         struct own_call own = is_timed ? begin_own_call(FIRST_REQUEST + OPEN, CALLER) : (struct own_call){0}; \
         type result = real(a, b, c, d);                                     \
         uint64_t ns = end_own_call(own);                                    \
         forget_descriptor(descriptor);                                      \
         int file = own.slot ? file_behind(descriptor) : NO_FILE;            \
         if (own.slot) count_request(own.slot->timer, file == NO_FILE ? 0 : file, OPEN, 0, ns, false); \
         return result)
OPENING(open, int, result)
OPENING(open64, int, result)
OPENING(openat, int, result)
OPENING(openat64, int, result)
OPENING(creat, int, result)
OPENING(fopen, FILE *, descriptor_of(result))
OPENING(fopen64, FILE *, descriptor_of(result))
OPENING(freopen, FILE *, descriptor_of(result))

static void forget(const int *descriptor) { forget_descriptor(*descriptor); }
#define FORGET_AFTERWARDS(which) const int descriptor __attribute__((cleanup(forget))) = which
HOOK(int, close, (int closed), FORGET_AFTERWARDS(closed); REQUEST(int, CLOSE, descriptor, real(closed), 0))
HOOK(int, fclose, (FILE *stream), FORGET_AFTERWARDS(descriptor_of(stream)); REQUEST(int, CLOSE, descriptor, real(stream), 0))
HOOK(int, dup2, (int from, int to), FORGET_AFTERWARDS(to); return real(from, to))

/* ---- Formatting. C cannot pass on a variable list of arguments, so each such function goes to its
   twin that takes a va_list, as it does inside libc. ---- */

static inline bool is_formatting_watched(void) { return my_slot && !my_slot->is_in_libc && is_watched(); }

#define FORMAT(call)                                                                                    \
    struct own_call own = is_formatting_watched() ? begin_own_call(FORMAT_CALL, CALLER) : (struct own_call){0}; \
    int result = call;                                                                                  \
    end_own_call(own);                                                                                  \
    if (own.slot && result > 0) own.slot->timer->formatted_bytes += (uint64_t)result;                   \
    return result
#define PRINT(stream, call) ANY_REQUEST(true, int, WRITE, descriptor_of(stream), call, result)
#define PRINT_OUT(call) ANY_REQUEST(true, int, WRITE, STDOUT_FILENO, call, result)
#define SCAN(stream, call) ANY_REQUEST(true, int, READ, descriptor_of(stream), call, 0)

static void end_list(va_list *list) { va_end(*list); }
#define TWINS(name, twin, parameters, arguments, body)                                   \
    HOOK(int, twin, (SPREAD parameters, const char *format, va_list list), body(real(SPREAD arguments, format, list))) \
    HOOK(int, name, (SPREAD parameters, const char *format, ...), (void)real;            \
         va_list list __attribute__((cleanup(end_list)));                                \
         va_start(list, format);                                                         \
         int (*with_list)(SPREAD parameters, const char *, va_list) = twin##_hook.real[0]; \
         body(with_list(SPREAD arguments, format, list)))
#define TO_STREAM(call) PRINT(stream, call)
#define FROM_STREAM(call) SCAN(stream, call)
TWINS(fprintf, vfprintf, (FILE *stream), (stream), TO_STREAM)
TWINS(__fprintf_chk, __vfprintf_chk, (FILE *stream, int flag), (stream, flag), TO_STREAM)
TWINS(__printf_chk, __vprintf_chk, (int flag), (flag), PRINT_OUT)
TWINS(__isoc99_fscanf, __isoc99_vfscanf, (FILE *stream), (stream), FROM_STREAM)
TWINS(__isoc23_fscanf, __isoc23_vfscanf, (FILE *stream), (stream), FROM_STREAM)
TWINS(sprintf, vsprintf, (char *into), (into), FORMAT)
TWINS(snprintf, vsnprintf, (char *into, size_t size), (into, size), FORMAT)
TWINS(__sprintf_chk, __vsprintf_chk, (char *into, int flag, size_t room), (into, flag, room), FORMAT)
TWINS(__snprintf_chk, __vsnprintf_chk, (char *into, size_t size, int flag, size_t room), (into, size, flag, room), FORMAT)
HOOK(int, vprintf, (const char *format, va_list list), PRINT_OUT(real(format, list)))
HOOK(int, printf, (const char *format, ...), (void)real;
     va_list list __attribute__((cleanup(end_list)));
     va_start(list, format);
     int (*with_list)(const char *, va_list) = vprintf_hook.real[0];
     PRINT_OUT(with_list(format, list)))

struct hook *const io_hooks[] = {
    &read_hook, &__read_chk_hook, &pread_hook, &pread64_hook, &readv_hook, &preadv_hook, &preadv64_hook,
    &write_hook, &pwrite_hook, &pwrite64_hook, &writev_hook, &pwritev_hook, &pwritev64_hook,
    &fsync_hook, &fdatasync_hook, &flock_hook, &lockf_hook, &lockf64_hook, &fcntl_hook, &fcntl64_hook,
    &fread_hook, &fread_unlocked_hook, &__fread_chk_hook, &fgets_hook, &__fgets_chk_hook, &getline_hook, &__getdelim_hook,
    &fwrite_hook, &fwrite_unlocked_hook, &fputs_hook, &puts_hook, &fflush_hook,
    &open_hook, &open64_hook, &openat_hook, &openat64_hook, &creat_hook, &fopen_hook, &fopen64_hook, &freopen_hook,
    &close_hook, &fclose_hook, &dup2_hook,
    &vfprintf_hook, &__vfprintf_chk_hook, &vprintf_hook, &__vprintf_chk_hook, &__isoc99_vfscanf_hook, &__isoc23_vfscanf_hook,
    &vsprintf_hook, &vsnprintf_hook, &__vsprintf_chk_hook, &__vsnprintf_chk_hook, NULL};

/* These call their twins among those above, which must have been wrapped first. */
struct hook *const variadic_io_hooks[] = {
    &fprintf_hook, &__fprintf_chk_hook, &printf_hook, &__printf_chk_hook, &__isoc99_fscanf_hook, &__isoc23_fscanf_hook,
    &sprintf_hook, &snprintf_hook, &__sprintf_chk_hook, &__snprintf_chk_hook, NULL};

/* ---- Fortran's and C++'s own libraries do most of their formatting themselves. ---- */

static inline struct own_call begin_in_language(bool formats, uintptr_t caller) {
    struct own_call own = formats && is_formatting_watched() ? begin_own_call(FORMAT_CALL, caller) : (struct own_call){0};
    if (own.slot) own.slot->is_in_libc = IN_A_LANGUAGE;
    return own;
}

/* The statement's description begins with its flags; see gcc/fortran/ioparm.def. */
static inline bool is_text_for_a_file(const uint32_t *statement) {
    enum { LIST_FORMAT = 1 << 7, HAS_FORMAT = 1 << 12, INTERNAL_UNIT = 1 << 14 };
    return *statement & (LIST_FORMAT | HAS_FORMAT) && !(*statement & INTERNAL_UNIT);
}

#define GFORTRAN(name)                                                                   \
    HOOK(void, _gfortran_##name, (const uint32_t *statement, word b, word c, word d),    \
         struct own_call own = begin_in_language(is_text_for_a_file(statement), CALLER); \
         real(statement, b, c, d);                                                       \
         end_own_call(own))
GFORTRAN(st_write)
GFORTRAN(st_write_done)
GFORTRAN(st_read)
GFORTRAN(transfer_real_write)
GFORTRAN(transfer_integer_write)
GFORTRAN(transfer_array_write)
GFORTRAN(transfer_real)
GFORTRAN(transfer_integer)
GFORTRAN(transfer_array)

struct hook *const fortran_io_hooks[] = {
    &_gfortran_st_write_hook, &_gfortran_st_write_done_hook, &_gfortran_st_read_hook,
    &_gfortran_transfer_real_write_hook, &_gfortran_transfer_integer_write_hook, &_gfortran_transfer_array_write_hook,
    &_gfortran_transfer_real_hook, &_gfortran_transfer_integer_hook, &_gfortran_transfer_array_hook, NULL};

/* A stream's << of a double. */
enum { USUAL_NUMBER_BYTES = 8 };
HOOK(word, _ZNSo9_M_insertIdEERSoT_, (word stream, double number),
     struct own_call own = begin_in_language(true, CALLER);
     word result = real(stream, number);
     end_own_call(own);
     if (own.slot) own.slot->timer->formatted_bytes += USUAL_NUMBER_BYTES;
     return result)

struct hook *const iostream_hooks[] = {&_ZNSo9_M_insertIdEERSoT__hook, NULL};
