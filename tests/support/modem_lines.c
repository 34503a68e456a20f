/* Preloaded into a program, this gives DTR and RTS to the ptys that have a socket in $MODEM_LINES_DIR.
 * boardhand/virtual/pty.py describes what goes over the socket. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_FD 4096
#define LINES (TIOCM_DTR | TIOCM_RTS)

static int socket_of[MAX_FD]; /* 0 for a file that is not one of our ptys */

static int move_lines(int link, int raise, int drop) {
    unsigned char request[2] = {raise & LINES, drop & LINES}, state;
    if (send(link, request, 2, MSG_NOSIGNAL) == 2 && recv(link, &state, 1, 0) == 1) return state;
    errno = EIO;
    return -1;
}

static int attach(int fd) {
    const char *folder = getenv("MODEM_LINES_DIR");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char name[32];
    int saved_errno = errno;
    if (folder && fd >= 0 && fd < MAX_FD && !ttyname_r(fd, name, sizeof name)) {
        snprintf(address.sun_path, sizeof address.sun_path, "%s%s", folder, strrchr(name, '/'));
        int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (!connect(link, (struct sockaddr *)&address, sizeof address) && move_lines(link, 0, 0) >= 0)
            socket_of[fd] = link;
        else
            close(link);
    }
    errno = saved_errno;
    return fd;
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return attach(openat(AT_FDCWD, path, flags, mode));
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));

/* What a fortified program, such as ser2net, calls instead. */
int __open_2(const char *path, int flags) { return open(path, flags); }

int close(int fd) {
    if (fd >= 0 && fd < MAX_FD && socket_of[fd]) {
        syscall(SYS_close, socket_of[fd]);
        socket_of[fd] = 0;
    }
    return syscall(SYS_close, fd);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    int *bits = va_arg(rest, int *);
    va_end(rest);
    int link = fd >= 0 && fd < MAX_FD ? socket_of[fd] : 0, state;
    switch (link ? request : 0) {
    case TIOCMGET: state = *bits = move_lines(link, 0, 0); break;
    case TIOCMSET: state = move_lines(link, *bits, LINES); break;
    case TIOCMBIS: state = move_lines(link, *bits, 0); break;
    case TIOCMBIC: state = move_lines(link, 0, *bits); break;
    default: return syscall(SYS_ioctl, fd, request, bits);
    }
    return state < 0 ? -1 : 0;
}
