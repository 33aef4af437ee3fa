/* The simulated driver's libcuda.so.1, for Python's ctypes.
 *
 * It hands each call to workloads/gpu.py in the calling interpreter, so that a probe and a workload meet the same
 * driver. It includes no header, so that a bare compiler can build it.
 */

int PyGILState_Ensure(void);
void PyGILState_Release(int state);
int PyRun_SimpleString(const char *code);
void *PyImport_ImportModule(const char *name);
void *PyObject_CallMethod(void *object, const char *name, const char *format, ...);
long PyLong_AsLong(void *number);
void PyErr_Print(void);

enum { SUCCESS = 0, NOT_INITIALIZED = 3, UNKNOWN = 999 };

static int status = NOT_INITIALIZED;

/* Calls a function of gpu.py: with the number if the format is "i", and with nothing if it is "". */
static int ask(const char *function, const char *format, int number) {
    int state = PyGILState_Ensure(), answer = UNKNOWN;
    PyRun_SimpleString("__import__('sys').path.append('/lab')");
    void *gpu = PyImport_ImportModule("workloads.gpu");
    void *result = gpu ? PyObject_CallMethod(gpu, function, format, number) : 0;
    if (result)
        answer = PyLong_AsLong(result);
    else
        PyErr_Print();
    PyGILState_Release(state);
    return answer;
}

int cuInit(unsigned flags) {
    if (status == NOT_INITIALIZED)
        status = ask("cu_init", "", 0);
    return status;
}

int cuDeviceGetCount(int *count) {
    if (status != SUCCESS)
        return NOT_INITIALIZED;
    *count = ask("device_count", "", 0);
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int ordinal) {
    if (status != SUCCESS)
        return NOT_INITIALIZED;
    *context = &status; /* callers only pass it on */
    return ask("retain_context", "i", ordinal);
}
