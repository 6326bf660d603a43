/* The account of objects, and the test's controls. */
#include "model.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

struct traits traits;
struct object *objects;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_t nic;
static bool stopping;
static char complaint[512];
static int steps_left;

int lock(void) { return pthread_mutex_lock(&mutex); }
void unlock(int *unused) { pthread_mutex_unlock(&mutex); }

void complain(const char *format, ...) {
	va_list args;
	va_start(args, format);
	if (!complaint[0]) vsnprintf(complaint, sizeof complaint, format, args);
	va_end(args);
}

bool step_fails(void) { return steps_left > 0 && --steps_left == 0; }

/* No two objects share an id, whatever their kinds, so an id in the wrong field is never valid. */
struct object *make(enum kind kind, struct object *context) {
	static uint32_t last_id = 0x810000;
	struct object *o = calloc(1, sizeof *o);
	o->kind = kind, o->id = last_id += 3, o->context = context, o->next = objects;
	if (context) o->device = use(o, context)->device;
	return objects = o;
}

struct object *use(struct object *user, struct object *used) {
	struct object **slot = user->uses;
	while (*slot) slot++;
	used->users++;
	return *slot = used;
}

struct object *by_handle(enum kind kind, const void *handle) {
	for (struct object *o = objects; o; o = o->next)
		if (o == handle && o->kind == kind) return o;
	return NULL;
}

struct object *by_id(enum kind kind, const struct object *context, uint32_t id) {
	for (struct object *o = objects; o; o = o->next)
		if (o->kind == kind && o->id == id && (!context || o->context == context)) return o;
	return NULL;
}

int destroy(enum kind kind, const void *handle) {
	struct object *o = by_handle(kind, handle), **link = &objects;
	if (!o || o->users) {
		complain("an object of kind %d is destroyed %s", kind, o ? "while in use" : "but does not exist");
		return o ? EBUSY : EINVAL;
	}
	for (struct object **used = o->uses; *used; used++) (*used)->users--;
	while (*link != o) link = &(*link)->next;
	*link = o->next;
	free(o);
	return 0;
}

static void *run(void *unused) {
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (;; usleep(20)) {
		LOCKED;
		if (stopping) return NULL;
		while (answer_doorbells()) {}
	}
}

int model_start(const struct traits *t, size_t size) {
	if (size != sizeof traits) return EINVAL;
	traits = *t;
	return pthread_create(&nic, NULL, run, NULL);
}

void model_stop(void) {
	{
		LOCKED;
		stopping = true;
	}
	pthread_join(nic, NULL);
}

const char *model_complaint(void) {
	LOCKED;
	static char taken[sizeof complaint];
	strcpy(taken, complaint);
	complaint[0] = 0;
	return taken;
}

int model_objects(void) {
	LOCKED;
	int count = 0;
	for (struct object *o = objects; o; o = o->next) count++;
	return count;
}

/* Returns how many steps were still to come before the failure that was asked for last. */
int model_fail_step(int step) {
	LOCKED;
	int left = steps_left;
	steps_left = step;
	return left;
}

bool model_step_fails(void) {
	LOCKED;
	return step_fails();
}
