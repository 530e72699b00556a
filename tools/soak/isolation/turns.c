
/*
 * Preloaded into nginx: times each turn of the event loop, from the end of one
 * wait for events to the start of the next.  On SIGURG it prints the longest
 * so far, in microseconds, and begins again.
 */


#define _GNU_SOURCE

#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>


static volatile sig_atomic_t  asked;


static long
now(void)
{
    struct timespec  ts;

    clock_gettime(CLOCK_MONOTONIC, &ts);

    return ts.tv_sec * 1000000 + ts.tv_nsec / 1000;
}


int
epoll_wait(int ep, struct epoll_event *events, int n, int timeout)
{
    static long  began, longest;

    if (began && now() - began > longest) {
        longest = now() - began;
    }

    if (asked) {
        fprintf(stderr, "longest turn %ld\n", longest);
        asked = longest = 0;
    }

    n = epoll_pwait(ep, events, n, timeout, NULL);
    began = now();

    return n;
}


static void
ask(int signo)
{
    asked = 1;
}


__attribute__((constructor)) static void
install(void)
{
    signal(SIGURG, ask);
}
