# nginx -t refuses a bad configuration and names the value.

use lib 't/lib';
use Test::Fanout;

# Each line is a configuration, then "=>" and what the error must hold.
sub refuses {
    for (split /\n/, shift) {
        my ($text, $named) = split /\s+=> /;
        my ($ok, $output) = nginx->test_config_with($text);
        ok !$ok && $output =~ /\[emerg\] .*\Q$named\E.* in \S+:\d+$/m, $text or diag $output;
    }
}

sub accepts {
    for my $text (split /\n/, shift) {
        my ($ok, $output) = nginx->test_config_with($text);
        ok $ok, $text or diag $output;
    }
}

run_blocks;

__DATA__

=== targets
--- config
    location / {
        # HERE
    }
--- scenario
refuses <<'END';
fanout_task a ftp://127.0.0.1/;              => ftp://127.0.0.1/
fanout_task a 127.0.0.1/path;                => 127.0.0.1/path
fanout_task a http://;                       => http://
fanout_task a http:///path;                  => http:///path
fanout_task a http://127.0.0.1:99999/;       => 99999
fanout_task a http://127.0.0.1:0/;           => 127.0.0.1:0
fanout_task a http://127.0.0.1:port/;        => port
fanout_task a http://[::1/;                  => [::1
fanout_task a http://user:secret@127.0.0.1/; => @127.0.0.1
fanout_task a http://unix:;                  => unix:
fanout_task a;                               => fanout_task
fanout_each;                                 => fanout_each
END
like +(nginx->test_config_with('fanout_task a http://127.0.0.1/$nothing;'))[1], qr/unknown "nothing" variable/;
like +(nginx->test_config_with('fanout_each http://localhost.test;'))[1], qr/\[emerg\] (?=.*resolver)(?=.*localhost\.test)/;
accepts <<'END';
fanout_task a http://127.0.0.1;
fanout_task a HTTP://127.0.0.1:81?query;
fanout_task a http://[::1]:81/;
fanout_task a http://localhost:81/;
fanout_task a http://unix:/tmp/absent.sock:/uri;
fanout_task a http://$host:81/${uri}x;
END



=== parameters
--- config
    location / {
        # HERE
    }
--- scenario
refuses <<'END' =~ s{^}{fanout_task a http://127.0.0.1 }gmr;
colour=red;               => colour=red
forwards;                 => forwards
timeout=soon;             => soon
timeout=;                 => ""
hash=;                    => hash=
retries=-1;               => -1
retries=many;             => many
"method=GET IT";          => GET IT
method=;                  => ""
header=NoColon;           => NoColon
"header=Bad Name: value"; => Bad Name
header=Content-Length:1;  => Content-Length
header=Fanout-Depth:0;    => Fanout-Depth
"header=: value";         => ""
END



=== tasks that clash
--- config
    location / {
        # HERE
    }
--- scenario
refuses <<'END';
fanout_task twin http://127.0.0.1; fanout_task twin http://127.0.0.2; => twin
fanout_task a http://127.0.0.1; fanout_each http://127.0.0.2;         => name=
fanout_each http://127.0.0.1; fanout_each http://127.0.0.2 name=b;    => name=
END



=== settings
--- http_config
    # HERE
--- scenario
refuses <<'END';
fanout_concurrency 0;                          => "0"
fanout_concurrency lots;                       => lots
fanout_concurrency 99999999999999999999;       => 99999999999999999999
fanout_concurrency 1; fanout_concurrency 2;    => duplicate
fanout_timeout soon;                           => soon
fanout_task_timeout -1s;                       => -1s
fanout_connect_timeout 5x;                     => 5x
fanout_success 2xx 99;                         => 99
fanout_success 2x;                             => 2x
fanout_success 1000;                           => 1000
fanout_retries 1 max=0;                        => "0"
fanout_retries 1 on=connect,sometimes;         => sometimes
fanout_retries 1 on=;                          => ""
fanout_retries 1 budget=20;                    => 20
fanout_breaker 0;                              => "0"
fanout_breaker 3 time=soon;                    => soon
fanout_breaker off time=1s;                    => time=1s
fanout_concurrency 0%;                         => 0%
fanout_concurrency 101%;                       => 101%
fanout_retries few;                            => few
fanout_retries 1 backoff=slow;                 => slow
fanout_retries 1 always;                       => always
fanout_ignore_client_abort maybe;              => maybe
fanout_set_header "Bad Name" value;            => Bad Name
fanout_format xml;                             => xml
fanout_report_body perhaps;                    => perhaps
fanout_report_headers "Bad Name";              => Bad Name
fanout_max_body huge;                          => huge
fanout_max_buffered -1;                        => -1
fanout_max_depth deep;                         => deep
fanout_keepalive some;                         => some
fanout_keepalive 8 timeout=long;               => long
fanout_keepalive 8 idle=1s;                    => idle=1s
fanout_keepalive 1; fanout_keepalive 2;        => duplicate
fanout_max_runners -3;                         => -3
fanout_task a http://127.0.0.1;                => not allowed here
server { fanout_keepalive 8; }                 => not allowed here
server { fanout_max_runners 8; }               => not allowed here
END
accepts <<'END';
fanout_max_runners 0; fanout_keepalive 0; fanout_retries 0;
fanout_max_memory 1m; fanout_breaker 5 time=1m; fanout_retries 9 backoff=1s max=1m on=tls,404,5xx budget=10% non_idempotent;
fanout_retries 3 non_idempotent backoff=1s; fanout_success 2xx 3xx 404; fanout_max_body 1m; fanout_timeout 1m30s;
END



=== fanout_compute
--- config
    location / {
        # HERE
    }
--- scenario
refuses <<'END';
fanout_compute key rounds=0;         => 0
fanout_compute key rounds=three;     => three
fanout_compute key iterations=-1;    => -1
fanout_compute key yield=often;      => often
fanout_compute key speed=fast;       => speed=fast
END



=== what cannot go with hash= or drain
--- config
    location / {
        # HERE
    }
--- scenario
refuses <<'END';
fanout_each http://127.0.0.1/ hash=$uri;                                   => hash=$uri
fanout_task a http://127.0.0.1/ hash=$fanout_item;                         => $fanout_item
fanout_task a http://127.0.0.1/; fanout_require 0; fanout_stragglers drain; => drain
END



=== the log and the trace
--- config
    location / {
        fanout_task a http://127.0.0.1/;
        # HERE
    }
--- scenario
refuses <<'END';
fanout_log logs/$host.log;                         => logs/$host.log
fanout_log "";                                     => invalid value ""
fanout_log off failed;                             => failed
fanout_log logs/a.log fail;                        => fail
fanout_log logs/a.log failed failed;               => duplicate "failed"
fanout_log logs/a.log if=;                         => if=
fanout_log logs/a.log if=$fanout_failed;           => $fanout_failed
fanout_log logs/a.log if=$status;                  => $status
fanout_log logs/a.log if=$fanout_item;             => $fanout_item
fanout_log syslog:server=127.0.0.1,facility=home;  => home
fanout_log syslog:tag=a;                           => no syslog server
fanout_trace 127.0.0.1:4318;                       => 127.0.0.1:4318
fanout_trace grpc://127.0.0.1:4317;                => grpc://127.0.0.1:4317
fanout_trace http://$host;                         => http://$host
fanout_trace off ratio=1;                          => ratio=1
fanout_trace http://127.0.0.1 ratio=1.5;           => 1.5
fanout_trace http://127.0.0.1 ratio=NaN;           => NaN
fanout_trace http://127.0.0.1 ratio=10%;           => 10%
fanout_trace http://127.0.0.1 service=;            => service=
fanout_trace http://127.0.0.1 service=$host;       => service=$host
fanout_trace http://127.0.0.1 sample=1;            => sample=1
fanout_trace http://127.0.0.1; fanout_trace off;   => duplicate
fanout_report_timing yes;                          => yes
location /b { fanout_batch http://127.0.0.1; fanout_report_timing on; } => fanout_report_timing on
END
like +(nginx->test_config_with('fanout_log absent/a.log;'))[1], qr{\[emerg\] .*absent/a\.log};



=== fanout_spool, and what needs it
--- http_config
    # HERE
--- scenario
my $at = 'server { listen 127.0.0.1:$TEST_NGINX_PORT_1; location / {';
refuses <<"END";
fanout_spool s max_size=0;                                     => "0"
fanout_spool s max_size=big;                                   => big
fanout_spool s keep=long;                                      => long
fanout_spool s keep=1h keep=2h;                                => keep=2h
fanout_spool s size=1g;                                        => size=1g
fanout_spool s/\$host;                                         => s/\$host
fanout_spool a; fanout_spool b;                                => duplicate
$at fanout_spool s; } }                                        => not allowed here
$at fanout_job \$arg_id; } }                                   => "fanout_job" needs "fanout_spool"
$at fanout_each http://127.0.0.1; fanout_stragglers persist; } } => persist" needs "fanout_spool"
END
ok !(nginx->test_config_with('fanout_spool absent/s;'))[0], 'a directory that cannot be made';
like +(nginx->test_config_with('fanout_spool s; proxy_cache_path s keys_zone=s:1m;'))[1], qr{\[emerg\].*the same path name};
accepts "$at fanout_job \$arg_id; } } fanout_spool $TEST_NGINX_SPOOL/ max_size=8g keep=0;";



=== what cannot be stored, or run with no client
--- spool
--- config
    location / {
        # HERE
    }
--- scenario
refuses <<'END';
fanout_stragglers persist; fanout_task a http://127.0.0.1/; fanout_task b http://127.0.0.1/ after=a; => after=a
fanout_stragglers persist; fanout_batch http://127.0.0.1;                        => fanout_stragglers persist
fanout_stragglers persist; fanout_each http://127.0.0.1; fanout_format ndjson;   => fanout_stragglers persist
fanout_job 1; fanout_each http://127.0.0.1;                                      => alone
fanout_every 0; fanout_each http://127.0.0.1/;                                   => "0"
fanout_every 1s;                                                                 => needs fanout_task
fanout_every 1s; fanout_batch http://127.0.0.1;                                  => needs fanout_task
fanout_every 1s; fanout_each http://127.0.0.1;                                   => URI in target "http://127.0.0.1"
fanout_every 1s; fanout_task a http://unix:/tmp/a.sock;                          => URI in target
fanout_every 1s; fanout_each http://127.0.0.1/ forward;                          => "forward"
fanout_every 1s; fanout_each http://127.0.0.1/$uri;                              => "$uri"
fanout_every 1s; fanout_each http://127.0.0.1/; fanout_set_header A $host;       => "$host"
fanout_every 1s; fanout_each http://127.0.0.1/; fanout_success_if '$arg_a';      => "$arg_a"
fanout_every 1s; fanout_each http://127.0.0.1/; fanout_set $a $request_body /a;  => "$request_body"
END
accepts <<'END';
fanout_every 1s; fanout_task a http://unix:/tmp/a.sock:/;
fanout_every 1s; fanout_map a,b http://127.0.0.1/$fanout_item; fanout_stragglers persist;
END
