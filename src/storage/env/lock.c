#include "storage/env/lock.h"

#include "base/ranges.h"
#include "storage/platform.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* Beyond the bytes of lock.h. The first two have rows, with a byte for each id. */
#define SIGNATURES ((int64_t)1 << 44U)
#define NAMESPACES ((int64_t)1 << 53U)
#define LINE ((int64_t)1 << 60U)
#define ROW ((int64_t)1 << 32U)
#define NAMESPACE_ROWS (1U << 20U)

/* The resident holds as many bytes from here as its id says, and two from LOCK_WRITING. */
#define RESIDENCE ((int64_t)1 << 50U)
#define RESIDENT_WRITING 2

/* A waiter marks its place in line anew in each round, and a mark counts for two. So one that is
 * stopped holds the others up only once, and briefly. */
#define ROUND_MS 32
#define PLACES ((int64_t)1 << 24U)

static pthread_mutex_t descriptors_mutex = PTHREAD_MUTEX_INITIALIZER;

static int set_range(int fd, int command, short type, int64_t first, int64_t count)
{
    struct flock request = {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
    if (fcntl(fd, command, &request) == 0)
        return 0;
    return errno == EACCES || errno == EINTR ? EAGAIN : errno;
}

/* A lock that is in the way of one of `type`. Its type is F_UNLCK if there is none, and its length
 * 0 if that cannot be told. */
static struct flock find_range(int fd, short type, int64_t first, int64_t count)
{
    struct flock found = {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
    return fcntl(fd, PLATFORM_GET_LOCK, &found) == 0 ? found : (struct flock){.l_type = type};
}

static bool was_found(struct flock found)
{
    return found.l_type != F_UNLCK && found.l_len > 0;
}

void lock_before_fork(void)
{
    pthread_mutex_lock(&descriptors_mutex);
}

void lock_after_fork(void)
{
    pthread_mutex_unlock(&descriptors_mutex);
}

int lock_open(int directory, const char *name, int flags, int *fd)
{
    pthread_mutex_lock(&descriptors_mutex);
    *fd = openat(directory, name, flags | O_CLOEXEC);
    int error = *fd < 0 ? errno : 0;
    pthread_mutex_unlock(&descriptors_mutex);
    return error;
}

void lock_close(int *fd)
{
    if (*fd < 0)
        return;
    /* A child may not have closed its copy yet. */
    set_range(*fd, PLATFORM_SET_LOCK, F_UNLCK, 0, 0);
    pthread_mutex_lock(&descriptors_mutex);
    close(*fd);
    *fd = -1;
    pthread_mutex_unlock(&descriptors_mutex);
}

int lock_try(int fd, int64_t byte, bool shared)
{
    return set_range(fd, PLATFORM_SET_LOCK, shared ? F_RDLCK : F_WRLCK, byte, 1);
}

void lock_release(int fd, int64_t byte)
{
    set_range(fd, PLATFORM_SET_LOCK, F_UNLCK, byte, 1);
}

int lock_take_over(int fd, int64_t byte, bool shared)
{
    if (!shared)
        set_range(fd, F_SETLK, F_UNLCK, byte, 1);
    return lock_try(fd, byte, shared);
}

bool lock_is_held(int fd, int64_t byte)
{
    return find_range(fd, F_WRLCK, byte, 1).l_type != F_UNLCK;
}

bool lock_is_owned(int fd, int64_t byte)
{
    return find_range(fd, F_RDLCK, byte, 1).l_type != F_UNLCK;
}

static int64_t signature_of(int64_t byte, int64_t id)
{
    return SIGNATURES + min64(byte, LOCK_PROCESSES) * ROW + 2 * id;
}

/* A process that closes a descriptor of the file loses its signatures. This byte still tells those
 * in its namespace that its own pid is the one that they see. 0 if there is none. */
static int64_t namespace_byte_of(int64_t id)
{
    uint64_t space = platform_pid_namespace();
    return space == 0 ? 0 : NAMESPACES + (int64_t)(space % NAMESPACE_ROWS) * ROW + 2 * id;
}

void lock_sign(int fd, int64_t byte, int64_t id)
{
    set_range(fd, F_SETLK, F_RDLCK, signature_of(byte, id), 1);
    int64_t in_namespace = byte == LOCK_PROCESSES ? namespace_byte_of(id) : 0;
    if (in_namespace != 0)
        lock_try(fd, in_namespace, true);
}

void lock_release_signed(int fd, int64_t byte, int64_t id)
{
    set_range(fd, F_SETLK, F_UNLCK, signature_of(byte, id), 1);
    lock_release(fd, byte);
}

static void read_signature(int fd, int64_t byte, lock_holder *holder)
{
    int64_t first = signature_of(byte, holder->id);
    struct flock signature = find_range(fd, F_WRLCK, first, holder->id ? 1 : ROW);
    if (was_found(signature)) {
        holder->pid = max64(signature.l_pid, 0);
        holder->id = signature.l_start % ROW / 2;
        return;
    }
    int64_t in_namespace = holder->id ? namespace_byte_of(holder->id) : 0;
    if (in_namespace != 0 && lock_is_held(fd, in_namespace))
        holder->pid = holder->id % PLATFORM_PIDS;
}

bool lock_find(int fd, int64_t first, int64_t count, lock_holder *found)
{
    struct flock held = find_range(fd, F_WRLCK, first, count);
    if (!was_found(held))
        return false;
    bool of_process = held.l_start >= LOCK_PROCESSES && held.l_start < LOCK_PROCESSES_END;
    *found = (lock_holder){held.l_start, max64(held.l_pid, 0),
                           of_process ? lock_id_of(held.l_start) : 0, held.l_type == F_RDLCK};
    if (held.l_start == LOCK_WRITING && held.l_len == RESIDENT_WRITING) {
        struct flock residence = find_range(fd, F_WRLCK, RESIDENCE, 1);
        if (!was_found(residence))
            return true;
        found->id = residence.l_len;
    }
    if (found->pid == 0)
        read_signature(fd, found->id ? LOCK_PROCESSES : found->byte, found);
    return true;
}

lock_name lock_name_of(const lock_holder *holder)
{
    lock_name name = {"another process"};
    if (holder->pid != 0)
        (void)snprintf(name.text, sizeof name.text, "process %" PRId64, holder->pid);
    else if (holder->id != 0)
        (void)snprintf(name.text, sizeof name.text, "process %" PRId64 " of another PID namespace",
                       holder->id % PLATFORM_PIDS);
    return name;
}

kvk_status lock_fail_busy(int fd, int64_t byte, const char *doing, const char *path)
{
    lock_holder holder = {0};
    if (lock_find(fd, byte, 1, &holder) && holder.shared)
        doing = "reading it without write access, which keeps writers out";
    return FAIL(KVK_BUSY, "%s is busy: %s is %s; %s", path, lock_name_of(&holder).text, doing,
                holder.pid || holder.id
                    ? "wait longer, or if that process is stopped, continue or end it"
                    : "try again, or wait longer");
}

/* Earlier arrivals have lower bytes. */
static int64_t place_in_round(int64_t round, int64_t arrival)
{
    int64_t age = max64(0, min64((round + 2) * ROUND_MS - arrival, PLACES - 2));
    return LINE + (round + 1) * PLACES - 1 - age;
}

static bool others_came_first(int fd, int64_t round, int64_t arrival)
{
    for (int64_t in = round; in >= round - 1; in--) {
        int64_t first = LINE + in * PLACES;
        if (was_found(find_range(fd, F_WRLCK, first, place_in_round(in, arrival) - first)))
            return true;
    }
    return false;
}

/* Marks the waiter's place, and returns whether it is the first. */
static bool stand_in_line(int fd, patience *wait, int64_t *mark)
{
    int64_t now = platform_date(), round = now / ROUND_MS;
    /* The date may have been set back. */
    wait->arrival = min64(wait->arrival, now);
    int64_t place = place_in_round(round, wait->arrival);
    if (place != *mark) {
        lock_try(fd, place, true);
        if (*mark != 0)
            lock_release(fd, *mark);
        else
            lock_try(fd, LOCK_WAITING, true);
        *mark = place;
    }
    return !others_came_first(fd, round, wait->arrival);
}

/* A wait in the kernel has neither a time-out nor an order, so all poll. */
static int poll_for(int fd, int64_t byte, bool shared, patience *wait, int64_t *mark)
{
    patience_begin(wait);
    for (int64_t pause = 20;; pause = min64(2 * pause, 1000)) {
        bool first = byte != LOCK_WRITING || stand_in_line(fd, wait, mark);
        int error = first ? lock_try(fd, byte, shared) : EAGAIN;
        if (error != EAGAIN || patience_ran_out(wait))
            return error;
        /* The store stands idle for as long as the first in line oversleeps. */
        platform_sleep(first ? min64(pause, 20 + 10 * patience_waited_ms(wait))
                             : min64(pause, 400));
    }
}

kvk_status lock_take(int fd, int64_t byte, bool shared, patience *wait, const char *doing,
                     const char *path)
{
    bool queued = byte == LOCK_WRITING && lock_is_held(fd, LOCK_WAITING);
    int error = queued ? EAGAIN : lock_try(fd, byte, shared);
    int64_t mark = 0;
    if (error == EAGAIN)
        error = poll_for(fd, byte, shared, wait, &mark);
    if (mark != 0) {
        lock_release(fd, mark);
        lock_release(fd, LOCK_WAITING);
    }
    if (error == EAGAIN)
        return lock_fail_busy(fd, byte, doing, path);
    return error == 0 ? KVK_OK : error_system(error, "lock", path);
}

/* Whoever has joined the line since it was found empty at this arrival has come no earlier. */
static bool take_as_resident(int fd, int64_t id, writer_lock *own)
{
    int64_t arrival = patience_arrival();
    if (own->line_empty_at != arrival) {
        if (lock_is_held(fd, LOCK_WAITING))
            return false;
        own->line_empty_at = arrival;
        if (!own->resident)
            own->resident = set_range(fd, PLATFORM_SET_LOCK, F_WRLCK, RESIDENCE, id) == 0;
    }
    return own->resident &&
           set_range(fd, PLATFORM_SET_LOCK, F_WRLCK, LOCK_WRITING, RESIDENT_WRITING) == 0;
}

kvk_status lock_take_writing(int fd, int64_t id, writer_lock *own, patience *wait, const char *path)
{
    own->as_resident = take_as_resident(fd, id, own);
    if (own->as_resident)
        return KVK_OK;
    TRY(lock_take(fd, LOCK_WRITING, false, wait, "writing to it", path));
    lock_sign(fd, LOCK_WRITING, id);
    return KVK_OK;
}

void lock_release_writing(int fd, int64_t id, const writer_lock *own)
{
    if (own->as_resident)
        set_range(fd, PLATFORM_SET_LOCK, F_UNLCK, LOCK_WRITING, RESIDENT_WRITING);
    else
        lock_release_signed(fd, LOCK_WRITING, id);
}
