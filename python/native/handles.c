#include "handles.h"

#include "module.h"

#include <unistd.h>

/* One of these is set. */
typedef struct owned {
    kvk_store *store;
    kvk_snapshot *snapshot;
    kvk_writer *writer;
} owned;

/* The GIL guards its members. */
typedef struct handle {
    PyObject base;
    owned held;
    size_t users;
    bool closed;

    /* Only a snapshot has these. */
    PyThread_type_lock turn;
    unsigned long turn_holder;
    pid_t pid;
    PyObject *progress;
} handle;

/* A session or a view. Only a view counts among its snapshot's users. */
typedef struct part {
    PyObject base;
    handle *owner;
    const void *data;
    Py_ssize_t bytes;
} part;

static PyTypeObject *store_type, *snapshot_type, *writer_type, *session_type, *view_type;

static void end_handles(owned held)
{
    PyThreadState *thread = PyEval_SaveThread();
    kvk_writer_close(held.writer);
    kvk_snapshot_end(held.snapshot);
    kvk_close(held.store);
    PyEval_RestoreThread(thread);
}

static void settle(handle *self)
{
    owned held = self->held;
    if (!self->closed || self->users > 0 || !(held.store || held.snapshot || held.writer))
        return;
    self->held = (owned){0};
    end_handles(held);
}

static handle *retain(handle *self)
{
    self->users++;
    Py_IncRef(&self->base);
    return self;
}

static void let_go(void *object)
{
    handle *self = object;
    self->users--;
    settle(self);
    Py_DecRef(&self->base);
}

static void free_object(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    PyObject_GC_Del(object);
    Py_DecRef((PyObject *)type);
}

static void handle_dealloc(PyObject *object)
{
    handle *self = (handle *)object;
    PyObject_GC_UnTrack(object);
    self->closed = true;
    settle(self);
    if (self->turn)
        PyThread_free_lock(self->turn);
    Py_DecRef(self->progress);
    free_object(object);
}

static void part_dealloc(PyObject *object)
{
    part *self = (part *)object;
    PyObject_GC_UnTrack(object);
    if (Py_IS_TYPE(object, view_type))
        let_go(self->owner);
    else
        Py_DecRef(&self->owner->base);
    free_object(object);
}

/* A progress callback may refer to its own snapshot, and that cycle would pin pages for ever. */
static int handle_traverse(PyObject *object, visitproc visit, void *arg)
{
    Py_VISIT(((handle *)object)->progress);
    return 0;
}

static int part_traverse(PyObject *object, visitproc visit, void *arg)
{
    Py_VISIT(((part *)object)->owner);
    return 0;
}

static int view_get_buffer(PyObject *object, Py_buffer *buffer, int flags)
{
    const part *self = (part *)object;
    return PyBuffer_FillInfo(buffer, object, (void *)self->data, self->bytes, true, flags);
}

static handle *handle_new(call *c, PyTypeObject *type, owned held)
{
    handle *self = (handle *)PyType_GenericAlloc(type, 0);
    if (!self) {
        end_handles(held);
        return NULL;
    }
    self->held = held;
    return (handle *)call_keep(c, &self->base);
}

PyObject *store_wrap(call *c, kvk_store *store)
{
    return (PyObject *)handle_new(c, store_type, (owned){.store = store});
}

PyObject *writer_wrap(call *c, kvk_writer *writer)
{
    return (PyObject *)handle_new(c, writer_type, (owned){.writer = writer});
}

PyObject *snapshot_wrap(call *c, kvk_snapshot *snapshot, PyObject *progress)
{
    handle *self = handle_new(c, snapshot_type, (owned){.snapshot = snapshot});
    if (!self)
        return NULL;
    self->pid = getpid();
    self->progress = Py_NewRef(progress);
    self->turn = PyThread_allocate_lock();
    return self->turn ? &self->base : PyErr_NoMemory();
}

static handle *owner_of(PyObject *within)
{
    return Py_IS_TYPE(within, snapshot_type) ? (handle *)within : ((part *)within)->owner;
}

PyObject *session_wrap(PyObject *within, const kvk_session *session)
{
    part *self = (part *)PyType_GenericAlloc(session_type, 0);
    if (!self)
        return NULL;
    self->owner = owner_of(within);
    Py_IncRef(&self->owner->base);
    self->data = session;
    return &self->base;
}

PyObject *view_wrap(PyObject *within, const void *data, uint64_t bytes)
{
    part *self = (part *)PyType_GenericAlloc(view_type, 0);
    if (!self)
        return NULL;
    self->owner = retain(owner_of(within));
    self->data = data;
    self->bytes = (Py_ssize_t)bytes;
    return &self->base;
}

static bool has_type(PyObject *object, PyTypeObject *type)
{
    if (Py_IS_TYPE(object, type))
        return true;
    PyErr_Format(PyExc_TypeError, "expected %R, not %R", type, Py_TYPE(object));
    return false;
}

static bool use(call *c, handle *self, const char *if_closed)
{
    return self->closed ? refuse("closed", "%s", if_closed) : call_defer(c, let_go, retain(self));
}

kvk_store *store_of(call *c, PyObject *object)
{
    handle *self = (handle *)object;
    bool usable =
        has_type(object, store_type) && use(c, self, "the store is closed; open it again");
    return usable ? self->held.store : NULL;
}

kvk_writer *writer_of(call *c, PyObject *object)
{
    handle *self = (handle *)object;
    bool usable =
        has_type(object, writer_type) && use(c, self, "the writer is closed; make another");
    return usable ? self->held.writer : NULL;
}

static void end_turn(void *object)
{
    handle *self = object;
    self->turn_holder = 0;
    PyThread_release_lock(self->turn);
}

static bool take_turn(call *c, handle *self)
{
    if (self->turn_holder == PyThread_get_thread_ident())
        return refuse("busy", "a snapshot cannot be used inside one of its own calls; use another");
    bool taken = PyThread_acquire_lock(self->turn, NOWAIT_LOCK);
    while (!taken) {
        call_release_gil(c);
        taken = PyThread_acquire_lock_timed(self->turn, 50000, 0) == PY_LOCK_ACQUIRED;
        call_take_gil(c, KVK_OK);
        if (!taken && PyErr_CheckSignals() < 0)
            return false;
    }
    self->turn_holder = PyThread_get_thread_ident();
    return call_defer(c, end_turn, self);
}

kvk_snapshot *snapshot_of(call *c, PyObject *object)
{
    handle *self = (handle *)object;
    if (!has_type(object, snapshot_type))
        return NULL;
    if (self->pid != getpid()) {
        refuse("forked", "the snapshot belongs to the parent process; take another");
        return NULL;
    }
    if (!use(c, self, "the snapshot is closed; read before it ends, or take another") ||
        !take_turn(c, self))
        return NULL;
    c->progress = self->progress;
    return self->held.snapshot;
}

const kvk_session *session_of(call *c, PyObject *object)
{
    const part *self = (part *)object;
    return has_type(object, session_type) && snapshot_of(c, &self->owner->base) ? self->data : NULL;
}

PyObject *session_lend(call *c, PyObject *snapshot, const kvk_session *session, PyObject *callable)
{
    handle *self = (handle *)snapshot;
    end_turn(self);
    PyObject *result = PyObject_CallFunction(callable, "N", session_wrap(snapshot, session));
    call_release_gil(c);
    PyThread_acquire_lock(self->turn, WAIT_LOCK);
    call_take_gil(c, KVK_OK);
    self->turn_holder = PyThread_get_thread_ident();
    return result;
}

static handle *any_handle(PyObject *args)
{
    PyObject *object;
    if (!PyArg_ParseTuple(args, "O", &object))
        return NULL;
    return Py_IS_TYPE(object, store_type) || Py_IS_TYPE(object, writer_type) ||
                   has_type(object, snapshot_type)
               ? (handle *)object
               : NULL;
}

FUNCTION(close)
{
    handle *self = any_handle(args);
    if (!self)
        return NULL;
    self->closed = true;
    settle(self);
    return Py_NewRef(Py_None);
}

FUNCTION(is_closed)
{
    const handle *self = any_handle(args);
    return self ? PyBool_FromLong(self->closed) : NULL;
}

PyMethodDef handle_functions[] = {METHOD(close), METHOD(is_closed), {0}};

static PyTypeObject *add_type(PyObject *module, const char *name, int size, PyType_Slot *slots)
{
    PyType_Spec spec = {name, size, 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
                            Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        slots};
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(&spec);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

bool handles_add_types(PyObject *module)
{
    PyType_Slot handles[] = {
        {Py_tp_dealloc, handle_dealloc}, {Py_tp_traverse, handle_traverse}, {0}};
    PyType_Slot sessions[] = {{Py_tp_dealloc, part_dealloc}, {Py_tp_traverse, part_traverse}, {0}};
    PyType_Slot views[] = {sessions[0], sessions[1], {Py_bf_getbuffer, view_get_buffer}, {0}};
    return (store_type = add_type(module, "kvkeep._native.Store", sizeof(handle), handles)) &&
           (snapshot_type = add_type(module, "kvkeep._native.Snapshot", sizeof(handle), handles)) &&
           (writer_type = add_type(module, "kvkeep._native.Writer", sizeof(handle), handles)) &&
           (session_type = add_type(module, "kvkeep._native.Session", sizeof(part), sessions)) &&
           (view_type = add_type(module, "kvkeep._native.View", sizeof(part), views));
}
